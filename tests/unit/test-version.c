#include "base/error.h"
#include "base/version.h"

#include <string.h>

/* The version chosen from a space-separated list, or "NONE". */
static char *choose(const char *constraint, const char *list,
		    enum selection selection, bool devel)
{
	g_auto(GStrv) versions = g_strsplit(list, " ", -1);
	g_autoptr(request_t) request =
		request_new("https://example.com", "c", constraint, selection);
	g_autoptr(GError) error = NULL;

	request->devel = devel;
	int chosen = version_select(request, (const char *const *)versions,
				    g_strv_length(versions), &error);
	g_assert_true((chosen < 0) == (error != NULL));
	return g_strdup(chosen < 0 ? "NONE" : versions[chosen]);
}

/* Each row records what real Helm chose; the third column is Helm 4.2. */
static void test_helm_cases(void)
{
	const char *top = g_getenv("srcdir");
	g_autofree char *path = g_build_filename(
		top ? top : ".", "tests/data/version-cases.tsv", NULL);
	g_autofree char *text = NULL;
	g_autoptr(GError) error = NULL;
	unsigned rows = 0;

	g_file_get_contents(path, &text, NULL, &error);
	g_assert_no_error(error);

	g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
	for (char **line = lines + 1; *line && **line; line++, rows++) {
		g_auto(GStrv) field = g_strsplit(*line, "\t", -1);
		g_autofree char *chosen =
			choose(field[0], field[1], SELECT_PULL, false);

		g_test_message("\"%s\"", field[0]);
		g_assert_cmpstr(chosen, ==, field[2]);
	}
	g_assert_cmpuint(rows, ==, 86);
}

static void test_selection_rules(void)
{
	static const struct {
		enum selection selection;
		bool devel;
		const char *constraint, *versions, *chosen;
	} cases[] = {
		{ SELECT_PULL, true, NULL, "1.0.0 2.0.0-a", "2.0.0-a" },
		{ SELECT_PULL, true, "*", "1.0.0 2.0.0-a", "1.0.0" },
		{ SELECT_PULL, false, "1 - 2 || 4 - 5", "2.9.0 5.1.0 6.0.0",
		  "5.1.0" },
		{ SELECT_PULL, false, "1 - 3, !=3.0.0", "2.0.0 3.0.0",
		  "2.0.0" },
		{ SELECT_PULL, false, ">=1 2 - 3", "2.0.0", "NONE" },
		{ SELECT_PULL, false, "1.0.0,", "1.0.0", "NONE" },
		{ SELECT_PULL, false, "1x", "1.0.0", "NONE" },
		{ SELECT_DEPENDENCY, false, "1.2", "1.2 1.2.5", "1.2.5" },
		{ SELECT_DEPENDENCY, false, NULL, "1.0.0", "NONE" },
		{ SELECT_DEPENDENCY, false, "1.0.0", "v1.0.0 1.0.0", "v1.0.0" },
		{ SELECT_DEPENDENCY, false, "3.0.0+b", "3.0.0+a v3.0.0+b",
		  "v3.0.0+b" },
		{ SELECT_DEPENDENCY, false, "3.0.0+c", "3.0.0+a", "3.0.0+a" },
		{ SELECT_LOCKED, false, "1.2", "1.2.5 1.2.0", "1.2.0" },
		{ SELECT_LOCKED, false, "1.2", "1.2.5", "NONE" },
		{ SELECT_LOCKED, false, "1.0.0+b", "1.0.0+a 1.0.0+b",
		  "1.0.0+b" },
		{ SELECT_LOCKED, false, "1.0.0", "v1.0.0 1.0.0", "v1.0.0" },
		{ SELECT_PULL, false, "1.0.0+b", "1.0.0+a 1.0.0+b", "1.0.0+b" },
		{ SELECT_LOCKED, false, "1.0.0-a", "v1.0.0-a", "v1.0.0-a" },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		g_autofree char *chosen =
			choose(cases[i].constraint, cases[i].versions,
			       cases[i].selection, cases[i].devel);

		g_test_message("case %zu", i);
		g_assert_cmpstr(chosen, ==, cases[i].chosen);
	}
}

static void test_grammar(void)
{
	static const struct {
		const char *text;
		bool valid, pinned, strict;
	} cases[] = {
		{ "1.2.3", true, true, true },
		{ "0.0.0-0.a-b+001", true, true, true },
		{ "v1.2.3+b", true, true, false },
		{ "01.2.3", true, true, false },
		{ "1.2", true, false, false },
		{ "1-rc", true, false, false },
		{ "", false, false, false },
		{ "1.", false, false, false },
		{ "1.2.3-", false, false, false },
		{ "1.2.3-a..b", false, false, false },
		{ "1.2.3-01", false, false, false },
		{ "1.2.3 ", false, false, false },
		{ "1.2.x", false, false, false },
		{ NULL, false, false, false },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		const char *text = cases[i].text;

		g_test_message("case %zu", i);
		g_assert_cmpint(version_is_valid(text), ==, cases[i].valid);
		g_assert_cmpint(version_is_pinned(text), ==, cases[i].pinned);
		g_assert_cmpint(version_is_strict(text), ==, cases[i].strict);
	}
}

static void test_bad_constraints(void)
{
	g_autofree char *huge = g_strnfill(5000, '1');
	const char *cases[] = { "", "latest", "1 -", "\033[2J", "\xff", huge };

	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		g_autoptr(GError) error = NULL;

		g_assert_false(version_check_constraint(cases[i], &error));
		g_assert_error(error, CHARTFS_ERROR, CHARTFS_ERROR_INVALID);
		g_assert_null(strchr(error->message, '\033'));
	}
}

/* Few distinct parts, so that ties and near ties are common. */
static char *random_version(GRand *random)
{
	static const char *const identifiers[] = {
		"0",   "2",    "10", "a",  "A",
		"rc2", "rc10", "-",  "1a", "18446744073709551616",
	};
	GString *text = g_string_new(NULL);

	for (int i = 0; i < 3; i++)
		g_string_append_printf(text, "%s%d", i ? "." : "",
				       g_rand_int_range(random, 9, 11));
	for (int i = 0, n = g_rand_int_range(random, 0, 4); i < n; i++) {
		int pick =
			g_rand_int_range(random, 0, G_N_ELEMENTS(identifiers));
		g_string_append_printf(text, "%c%s", i ? '.' : '-',
				       identifiers[pick]);
	}
	return g_string_free(text, false);
}

static bool related(const char *a, const char *relation, const char *b)
{
	/* The second term only lets prereleases in. */
	g_autofree char *constraint =
		g_strconcat(relation, b, " >=0.0.0-0", NULL);

	return version_satisfies(a, constraint);
}

static void test_order_properties(void)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(20240105);

	for (int round = 0; round < 2000; round++) {
		g_autofree char *a = random_version(random);
		g_autofree char *b = random_version(random);
		g_autofree char *c = random_version(random);
		g_autofree char *dressed = g_strconcat("v", a, "+x.1", NULL);
		int order = version_compare(a, b);

		g_assert_true(version_is_strict(a));
		g_assert_cmpint(order, ==, -version_compare(b, a));
		g_assert_cmpint(order == 0, ==, strcmp(a, b) == 0);
		g_assert_cmpint(order, ==, version_compare(dressed, b));
		if (order == version_compare(b, c))
			g_assert_cmpint(version_compare(a, c), ==, order);

		g_assert_cmpint(related(a, "<", b), ==, order < 0);
		g_assert_cmpint(related(a, "<=", b), ==, order <= 0);
		g_assert_cmpint(related(a, "=", b), ==, order == 0);
		g_assert_cmpint(related(a, "!=", b), ==, order != 0);
		g_assert_cmpint(related(a, ">=", b), ==, order >= 0);
		g_assert_cmpint(related(a, ">", b), ==, order > 0);

		g_autofree char *list = g_strjoin(" ", a, b, NULL);
		g_autofree char *chosen = choose(NULL, list, SELECT_PULL, true);
		g_assert_cmpstr(chosen, ==, order >= 0 ? a : b);
	}
}

int main(int argc, char **argv)
{
	g_test_init(&argc, &argv, NULL);
	g_test_add_func("/version/helm-cases", test_helm_cases);
	g_test_add_func("/version/selection-rules", test_selection_rules);
	g_test_add_func("/version/grammar", test_grammar);
	g_test_add_func("/version/bad-constraints", test_bad_constraints);
	g_test_add_func("/version/order-properties", test_order_properties);
	return g_test_run();
}
