#include "base/config.h"
#include "base/error.h"

#include <string.h>

static struct config *parse(const char *text, GError **error)
{
	g_autoptr(GBytes) bytes = g_bytes_new(text, strlen(text));

	return config_parse("/etc/c.conf", bytes, error);
}

static void test_values(void)
{
	g_autoptr(config_t) config = parse("\xef\xbb\xbf# A comment\r\n"
					   "[Cache]\r\n"
					   "Max-Size = 1.5 GiB ; another\r\n"
					   "pinned-ttl=1h30m\r\n"
					   "offline = Yes\r\n"
					   "[limits]\r\n"
					   "  file-count = 7\r\n"
					   "[source HTTPS://H:443/team/]\r\n"
					   "username = \"a # b\"\r\n"
					   "password-file = secret\r\n"
					   "republished = keep",
					   NULL);
	const struct source_config *source =
		config_source(config, "https://h/team/x");

	g_assert_cmpuint(config->max_size, ==, 3 << 29);
	g_assert_cmpint(config->pinned_ttl, ==, 90 * G_TIME_SPAN_MINUTE);
	g_assert_cmpint(config->deadline, ==, 45 * G_TIME_SPAN_SECOND);
	g_assert_true(config->offline);
	g_assert_cmpuint(config->limits.file_count, ==, 7);
	g_assert_cmpstr(source->username, ==, "a # b");
	g_assert_cmpstr(source->password.path, ==, "/etc/secret");
	g_assert_cmpstr(source->password.where, ==, "/etc/c.conf:10");
	g_assert_true(source->keep_republished);
	g_assert_null(config_source(config, "https://h/teams")->username);
}

static void test_programs(void)
{
	g_autoptr(config_t) config = parse("[callers]\n"
					   "show-charts-to = a, /opt//b\n"
					   "show-charts-to = c.sh",
					   NULL);
	const char *const expected[] = { "a", "/opt/b", "c.sh", NULL };

	g_assert_cmpstrv(config->show_charts_to, expected);
}

static void test_errors(void)
{
	static const char *const cases[][2] = {
		{ "offline = true", "1: a key must follow a heading*" },
		{ "[cash]", "1: unknown section*" },
		{ "[cache", "1: *must end with*" },
		{ "[cache]\n\nsize = 1", "3: unknown key \"size\"*max-size*" },
		{ "[cache]\nhunter2", "2: expected \"key = value\"*" },
		{ "[cache]\nmax-size = 5X", "2: max-size: expected a size*" },
		{ "[cache]\nmax-size = -1", "2: max-size: expected a size*" },
		{ "[cache]\nmax-size = 99999999T", "2: max-size: expected*" },
		{ "[cache]\ndeadline = 45",
		  "2: deadline: expected a duration*" },
		{ "[cache]\ndeadline = 0s", "2: deadline: must be more than*" },
		{ "[cache]\noffline =", "2: offline: has no value" },
		{ "[cache]\noffline = hunter2",
		  "2: offline: expected true or*" },
		{ "[cache]\nallow = no\nallow = no", "3: allow is set twice" },
		{ "[cache]\nshared = https://h",
		  "2: shared: expected an oci*" },
		{ "[limits]\nredirects = 1.5",
		  "2: redirects: expected a whole*" },
		{ "[callers]\nshow-charts-to = bin/x",
		  "2: *its absolute path" },
		{ "[source h]", "1: *is not a URL*" },
		{ "[source https://u:hunter2@h]", "1: *takes no user*" },
		{ "[source oci://h]\n[source oci://H/]", "2: *at line 1" },
		{ "[source oci://h]\npassword = hunter2", "2: *password-file" },
		{ "[source oci://h]\nusername = u",
		  "1: *needs a password-file" },
		{ "[source oci://h]\nkey-file = k", "1: *go together" },
		{ "[source oci://h]\ndigest = no", "2: *warn or enforce" },
		{ "[source oci://h]\nmirror = oci://u:hunter2@m",
		  "2: mirror:*" },
		{ "[source oci://h]\nfor-project = Team",
		  "2: for-project: expected an Argo CD project's name*" },
		{ "[source oci://h]\nfor-project = https://g/a",
		  "2: for-project: expected an Argo CD project's name*" },
		{ "[source oci://h]\nfor-project = ,",
		  "2: for-project: has no value" },
		{ "[source oci://h]\nfor = team", "2: for: expected a git*" },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		g_autoptr(GError) error = NULL;
		g_autofree char *pattern =
			g_strconcat("/etc/c.conf:", cases[i][1], NULL);

		g_assert_null(parse(cases[i][0], &error));
		g_test_message("%s", error->message);
		g_assert_true(error_is(error, CHARTFS_ERROR_INVALID));
		g_assert_true(g_pattern_match_simple(pattern, error->message));
		g_assert_null(strstr(error->message, "hunter2"));
	}
}

static void test_allow_list(void)
{
	g_autoptr(config_t) open = parse("[source https://h/no]\nallow = no\n"
					 "[source https://h/no/x]\nshare = yes",
					 NULL);
	g_autoptr(config_t) closed = parse(
		"[cache]\nallow = false\n"
		"[source https://h/a]\nallow = true\nmirror = https://m/a\n"
		"[source file:///srv]\nallow = true",
		NULL);

	g_assert_true(config_allows(open, "https://h/yes", NULL));
	g_assert_false(config_allows(open, "https://h/no/x/y", NULL));
	g_assert_false(config_allows(open, "git+file:///srv/r", NULL));
	g_assert_true(config_allows(closed, "git+https://h/a/r@d", NULL));
	g_assert_true(config_allows(closed, "https://m/a/index.yaml", NULL));
	g_assert_true(config_allows(closed, "git+file:///srv/r", NULL));
	g_assert_false(config_allows(closed, "https://m/b", NULL));
	g_assert_false(config_allows(closed, "git+file:///srv/../etc", NULL));
}

static void test_remotes(void)
{
	g_autoptr(config_t) config =
		parse("[source https://h]\nfor = https://g/a/*, git@g:a/*\n"
		      "[source https://h/plain]\nshare = yes\n"
		      "[source https://h/own]\ntoken-file = t",
		      NULL);

	g_assert_true(config_admits_remote(config, "https://h", "git@g:a/x"));
	g_assert_false(config_admits_remote(config, "https://h", "git@g:b/x"));
	g_assert_false(config_admits_remote(config, "https://h/plain", NULL));
	g_assert_true(config_admits_remote(config, "https://h/own", NULL));
}

static void test_mirrors(void)
{
	static const char *const expected[] = { "https://one/x/b",
						"https://two/b",
						"https://u:p@h/a/b?t=9", NULL };
	g_autoptr(config_t) config = parse("[source https://h/a]\n"
					   "mirror = https://one/x/\n"
					   "mirror = https://two",
					   NULL);
	g_auto(GStrv) urls = config_mirrors(config, expected[2]);

	g_assert_cmpstrv(urls, expected);
}

int main(int argc, char **argv)
{
	g_test_init(&argc, &argv, NULL);
	g_test_add_func("/config/values", test_values);
	g_test_add_func("/config/programs", test_programs);
	g_test_add_func("/config/errors", test_errors);
	g_test_add_func("/config/allow-list", test_allow_list);
	g_test_add_func("/config/remotes", test_remotes);
	g_test_add_func("/config/mirrors", test_mirrors);
	return g_test_run();
}
