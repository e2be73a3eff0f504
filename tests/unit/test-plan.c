/* Plans of a real directory, with the worker's side run in this process. */
#include "base/dirtree.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/path.h"
#include "fetch/client/plan_call.h"
#include "fetch/worker/formats/chart_archive.h"
#include "fetch/worker/serve.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#define REPO "https://charts.test"
#define KUSTOMIZATION "app/kustomization.yaml"
#define ENTRY "- {name: x, version: 1.0.0, repo: '" REPO "'}\n"
#define GENERATOR                                                                        \
	"{apiVersion: builtin, kind: HelmChartInflationGenerator, name: x, repo: '" REPO \
	"'}"
#define CHART "app/Chart.yaml"
#define NEEDS "apiVersion: v2\nname: app\nversion: 1.0.0\ndependencies:\n"
#define NEEDS_X NEEDS "- {name: x, version: ^1.0.0, repository: '" REPO "'}\n"
#define NEEDS_LIB \
	NEEDS "- {name: lib, version: 2.x, repository: 'file://../lib'}\n"
#define LIB "lib/Chart.yaml", "{name: lib, version: 2.0.0}"

static struct worktree tree;
static struct job job;

/* These two take the place of the engine, which would start a process. */
struct config *engine_config(G_GNUC_UNUSED struct engine *engine)
{
	return config_ref(job.config);
}

GVariant *engine_ask(G_GNUC_UNUSED struct engine *engine, enum engine_call call,
		     GVariant *arguments, G_GNUC_UNUSED const char *type,
		     int *fd, GError **error)
{
	g_assert_cmpint(call, ==, CALL_PLAN);

	GVariant *reply = serve_plan(&job, arguments, fd, error);
	return reply ? g_variant_ref_sink(reply) : NULL;
}

static GBytes *bytes_of(const char *text)
{
	return g_bytes_new(text, strlen(text));
}

static GBytes *archive_of(const char *chart_yaml)
{
	g_autoptr(GTree) files = chart_archive_files_new();

	g_tree_insert(files, g_strdup("Chart.yaml"), bytes_of(chart_yaml));
	return chart_archive_pack("x", files, NULL);
}

/* Text after "->" is a link's target; that of a .tgz is its Chart.yaml. */
static void put(const char *name, const char *text)
{
	g_autofree char *path = path_child(tree.path, name);
	g_autofree char *parent = path_parent(path);
	g_autoptr(GBytes) bytes = g_str_has_suffix(name, ".tgz")
					  ? archive_of(text)
					  : bytes_of(text);

	g_assert_no_errno(g_mkdir_with_parents(parent, 0755));
	if (g_str_has_prefix(text, "->"))
		g_assert_no_errno(symlink(text + 2, path));
	else
		g_assert_true(g_file_set_contents_full(
			path, g_bytes_get_data(bytes, NULL),
			(ssize_t)g_bytes_get_size(bytes),
			G_FILE_SET_CONTENTS_NONE, 0644, NULL));
}

/* Plans app/ after writing files, which alternates names and texts. */
static struct plan *plan_of(enum plan_kind kind, const char *const *files)
{
	g_autoptr(GError) error = NULL;

	for (; *files; files += 2)
		put(files[0], files[1]);

	struct plan *plan =
		plan_call(NULL, &tree, "app", kind, NULL, NULL, &error);
	g_assert_no_error(error);
	return plan;
}

static void set_up(G_GNUC_UNUSED void *fixture, G_GNUC_UNUSED const void *data)
{
	tree.path = g_dir_make_tmp("test-plan-XXXXXX", NULL);
	tree.fd = open(tree.path, O_PATH | O_CLOEXEC);
	job.config = config_load(NULL, NULL);
	job.config->credentials.ambient = false;
	job.deadline = g_get_monotonic_time() + 60 * G_TIME_SPAN_SECOND;
}

static void tear_down(G_GNUC_UNUSED void *fixture,
		      G_GNUC_UNUSED const void *data)
{
	g_assert_true(dirtree_remove(AT_FDCWD, tree.path));
	fd_close(&tree.fd);
	g_free((char *)tree.path);
	config_unref(job.config);
}

static void append(GString *out, const char *label, const char *value)
{
	if (value)
		g_string_append_printf(out, " %s=%s", label, value);
}

static char *describe(const struct plan *plan)
{
	GString *out = g_string_new(NULL);

	for (unsigned i = 0; i < plan->decls->len; i++) {
		const struct chart_decl *decl = plan->decls->pdata[i];

		g_string_append_printf(out, "[%s:%u %s", decl->file, decl->line,
				       decl->name);
		if (decl->request)
			append(out, "fetch",
			       decl->request->version ?: "latest");
		if (decl->packaged)
			append(out, "packaged", decl->packaged->archive.name);
		append(out, "path", decl->path);
		append(out, "alias", decl->alias);
		append(out, decl->invalid ? "invalid" : "refused",
		       decl->refusal);
		g_string_append_c(out, ']');
	}
	for (unsigned i = 0; i < plan->vendored_charts->len; i++) {
		const struct vendored_chart *chart =
			plan->vendored_charts->pdata[i];

		append(out, chart->current ? "current" : "stale", chart->file);
	}
	for (char **base = plan->bases; *base; base++)
		append(out, "base", *base);
	append(out, plan->invalid ? "invalid" : "refused", plan->refusal);
	return g_strchug(g_string_free(out, false));
}

/* NOLINTBEGIN(bugprone-suspicious-missing-comma): texts are joined macros */
static const struct example {
	const char *name;
	enum plan_kind kind;
	const char *const *files;
	const char *expected;
} examples[] = {
	{ "pinned", PLAN_KUSTOMIZE, WORDS(KUSTOMIZATION, "helmCharts:\n" ENTRY),
	  "[app/kustomization.yaml:2 x fetch=1.0.0 path=app/charts/x-1.0.0/x alias=app/charts/x]" },
	{ "local", PLAN_KUSTOMIZE,
	  WORDS(KUSTOMIZATION, "helmCharts: [{name: x}]"),
	  "[app/kustomization.yaml:1 x path=app/charts/x]" },
	{ "home-through-link", PLAN_KUSTOMIZE,
	  WORDS(KUSTOMIZATION,
		"helmGlobals: {chartHome: ../link}\nhelmCharts:\n" ENTRY,
		"real/file", "", "link", "->real"),
	  "[app/kustomization.yaml:3 x fetch=1.0.0 path=real/x-1.0.0/x alias=real/x]" },
	{ "home-outside", PLAN_KUSTOMIZE,
	  WORDS(KUSTOMIZATION,
		"helmGlobals: {chartHome: ../..}\nhelmCharts:\n" ENTRY),
	  "[app/kustomization.yaml:3 x invalid=chartHome ../.. is outside the work tree]" },
	{ "home-in-git", PLAN_KUSTOMIZE,
	  WORDS(KUSTOMIZATION,
		"helmGlobals: {chartHome: ../.git/c}\nhelmCharts:\n" ENTRY),
	  "[app/kustomization.yaml:3 x invalid=chartHome ../.git/c is inside .git]" },
	{ "plugin", PLAN_KUSTOMIZE,
	  WORDS(KUSTOMIZATION, "helmCharts: [{name: x, repo: 's3://b'}]"),
	  "[app/kustomization.yaml:1 x path=app/charts/x refused=s3://b is not an http, https, oci or git+ repository]" },
	{ "generator", PLAN_KUSTOMIZE,
	  WORDS(KUSTOMIZATION, "generators: [g.yaml]", "app/g.yaml", GENERATOR),
	  "[app/g.yaml:1 x fetch=latest path=app/charts/x]" },
	{ "generator-inline", PLAN_KUSTOMIZE,
	  WORDS(KUSTOMIZATION, "generators:\n- |\n  " GENERATOR),
	  "[app/kustomization.yaml:2 x fetch=latest path=app/charts/x]" },
	{ "generator-patched", PLAN_KUSTOMIZE,
	  WORDS(KUSTOMIZATION, "generators: [../g]", "g/g.yaml", GENERATOR,
		"g/Kustomization", "{resources: [g.yaml], patches: [p]}"),
	  "[g/g.yaml:1 x path=app/charts/x refused=g/Kustomization has patches, which may change the chart]" },
	{ "generator-missing", PLAN_KUSTOMIZE,
	  WORDS(KUSTOMIZATION, "helmCharts:\n" ENTRY "generators: [g.yaml]"),
	  "invalid=app/kustomization.yaml:3: app/g.yaml does not exist" },
	{ "bases", PLAN_KUSTOMIZE,
	  WORDS(KUSTOMIZATION, "resources: [../b, ../b/f, gone, 'https://h/r']",
		"b/f", ""),
	  "base=b" },
	{ "two-kustomizations", PLAN_KUSTOMIZE,
	  WORDS(KUSTOMIZATION, "{}", "app/Kustomization", "{}"),
	  "invalid=app/kustomization.yaml and Kustomization: kustomize allows only one of them" },
	{ "no-kustomization", PLAN_KUSTOMIZE, WORDS(CHART, NEEDS_X),
	  "refused=app has no kustomization" },

	{ "range", PLAN_HELM, WORDS(CHART, NEEDS_X),
	  "[app/Chart.yaml:5 x fetch=^1.0.0]" },
	{ "locked", PLAN_HELM,
	  WORDS(CHART, NEEDS_X, "app/Chart.lock",
		"dependencies: [{name: x, version: 1.2.0, repository: '" REPO
		"'}]\ndigest: sha256:"
		"cd66ea7ca7d43f632d0b0a02baae7692"
		"ec3704f865dc65acc30f60fe8216d4ca"),
	  "[app/Chart.yaml:5 x fetch=1.2.0]" },
	{ "lock-out-of-sync", PLAN_HELM,
	  WORDS(CHART, NEEDS_X, "app/Chart.lock",
		"dependencies: [{name: x}]\ndigest: sha256:00"),
	  "[app/Chart.yaml:5 x] invalid=app/Chart.lock:2: the lock is out of sync with app/Chart.yaml; run \"helm dependency update\"" },
	{ "lock-ignored", PLAN_HELM,
	  WORDS(CHART, NEEDS_X, "app/Chart.lock", "digest: wrong",
		"app/.helmignore", "*.lock"),
	  "[app/Chart.yaml:5 x fetch=^1.0.0]" },
	{ "unknown-repository", PLAN_HELM,
	  WORDS(CHART, NEEDS "- {name: x, version: 1.0.0, repository: '@r'}"),
	  "[app/Chart.yaml:5 x] invalid=app/Chart.yaml:5: no repository is named \"r\"; see \"helm repo add\"" },
	{ "inside-a-chart", PLAN_HELM, WORDS(CHART, NEEDS_X, "Chart.yaml", ""),
	  "[app/Chart.yaml:5 x] refused=app lies inside the chart of Chart.yaml, whose .helmignore does not hide it" },
	{ "hidden-inside-a-chart", PLAN_HELM,
	  WORDS(CHART, NEEDS_X, "Chart.yaml", "", ".helmignore", "app/"),
	  "[app/Chart.yaml:5 x fetch=^1.0.0]" },
	{ "invalid-lists-files", PLAN_HELM,
	  WORDS(CHART, NEEDS_LIB "- {name: x, repository: '" REPO "'}",
		"app/.helmignore", "**"),
	  "[app/Chart.yaml:5 lib] invalid=app/.helmignore:1: Helm does not allow ** in a rule" },
	{ "requirements-alone", PLAN_HELM,
	  WORDS("app/requirements.yaml",
		"dependencies: [{name: x, repository: '" REPO "'}]"),
	  "[app/requirements.yaml:1 x] refused=app/Chart.yaml does not exist" },
	{ "vendored", PLAN_HELM,
	  WORDS(CHART, NEEDS_X, "app/charts/x-1.1.0.tgz",
		"{name: x, version: 1.1.0}"),
	  "[app/Chart.yaml:5 x fetch=^1.0.0] current=x-1.1.0.tgz refused=app/charts already holds every dependency" },
	{ "vendored-stale", PLAN_HELM,
	  WORDS(CHART, NEEDS_X, "app/charts/x-0.9.0.tgz",
		"{name: x, version: 0.9.0}"),
	  "[app/Chart.yaml:5 x fetch=^1.0.0] stale=x-0.9.0.tgz refused=app/charts/x-0.9.0.tgz is stale: \"helm dependency build\" would replace or delete it" },
	{ "file", PLAN_HELM, WORDS(CHART, NEEDS_LIB, LIB),
	  "[app/Chart.yaml:5 lib packaged=lib-2.0.0.tgz]" },
	{ "file-of-other-version", PLAN_HELM,
	  WORDS(CHART, NEEDS_LIB, "lib/Chart.yaml",
		"{name: lib, version: 3.0.0}"),
	  "[app/Chart.yaml:5 lib] invalid=app/Chart.yaml:5: lib holds version 3.0.0, which is not 2.x" },
};

static void test_example(G_GNUC_UNUSED void *fixture, const void *data)
{
	const struct example *example = data;
	g_autoptr(plan_t) plan = plan_of(example->kind, example->files);
	g_autofree char *actual = describe(plan);

	g_assert_cmpstr(actual, ==, example->expected);
	g_assert_true(plan_is_current(plan, &tree));
}

static void test_packaged_files(G_GNUC_UNUSED void *fixture,
				G_GNUC_UNUSED const void *data)
{
	g_autoptr(plan_t) plan =
		plan_of(PLAN_HELM,
			WORDS(CHART, NEEDS_LIB, LIB, "lib/.helmignore", "docs/",
			      "lib/docs/a", "", "lib/templates", "->../shared",
			      "shared/t.yaml", "text", "shared/.hidden", ""));
	const struct chart_decl *decl = plan->decls->pdata[0];
	GBytes *archive = decl->packaged->packed;
	g_autoptr(chart_contents_t) contents =
		chart_archive_unpack(archive, &job.config->limits, NULL);

	g_assert_cmpint(g_tree_nnodes(contents->files), ==, 3);
	g_assert_nonnull(g_tree_lookup(contents->files, ".helmignore"));
	g_assert_cmpstr(g_bytes_get_data(g_tree_lookup(contents->files,
						       "templates/t.yaml"),
					 NULL),
			==, "text");

	put("shared/new.yaml", "");
	g_assert_false(plan_is_current(plan, &tree));
}

static void test_walk_limits(G_GNUC_UNUSED void *fixture,
			     G_GNUC_UNUSED const void *data)
{
	static const struct {
		uint64_t path_depth;
		uint64_t file_count;
		const char *refusal;
	} cases[] = {
		{ 3, 4, NULL },
		{ 2, 4,
		  "app/Chart.yaml:5: lib passes the limit path-depth (2)" },
		{ 3, 3,
		  "app/Chart.yaml:5: lib passes the limit file-count (3)" },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		job.config->limits.path_depth = cases[i].path_depth;
		job.config->limits.file_count = cases[i].file_count;

		g_autoptr(plan_t) plan =
			plan_of(PLAN_HELM,
				WORDS(CHART, NEEDS_LIB, LIB, "lib/a/b/c", ""));
		g_assert_cmpstr(plan->refusal, ==, cases[i].refusal);
	}
}

static void test_is_current(G_GNUC_UNUSED void *fixture,
			    G_GNUC_UNUSED const void *data)
{
	static const struct {
		const char *file;
		const char *text;
		bool current;
	} changes[] = {
		{ "app/unrelated.yaml", "", true },
		{ KUSTOMIZATION, "generators: [h.yaml]", false },
		{ "app/g.yaml", "{}", false },
		{ ".git/config", "", false },
		{ "app/kustomization.yml", "{}", false },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(changes); i++) {
		g_autoptr(plan_t) plan =
			plan_of(PLAN_KUSTOMIZE,
				WORDS(KUSTOMIZATION, "generators: [g.yaml]",
				      "app/g.yaml", GENERATOR));

		put(changes[i].file, changes[i].text);
		g_assert_cmpint(plan_is_current(plan, &tree), ==,
				changes[i].current);
	}
}

static void test_pick(G_GNUC_UNUSED void *fixture,
		      G_GNUC_UNUSED const void *data)
{
	static const struct {
		const char *path;
		unsigned line;
		const char *why;
	} cases[] = {
		{ "app/charts/x-1.0.0/x", 2, NULL },
		{ "app/charts/x-2.0.0/x", 4, NULL },
		{ "app/charts/x", 0,
		  "app/kustomization.yaml:2 and app/kustomization.yaml:4 declare different charts for app/charts/x" },
		{ "app/charts/own", 0,
		  "app/kustomization.yaml:5: the chart is local" },
		{ "app/charts/other", 0, NULL },
	};
	g_autoptr(plan_t) plan = plan_of(
		PLAN_KUSTOMIZE,
		WORDS(KUSTOMIZATION, "helmCharts:\n" ENTRY ENTRY
				     "- {name: x, version: 2.0.0, repo: '" REPO
				     "'}\n- {name: own}\n"));

	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		g_autofree char *why = NULL;
		const struct chart_decl *pick =
			chart_decl_pick(plan->decls, cases[i].path, &why);

		g_assert_cmpuint(pick ? pick->line : 0, ==, cases[i].line);
		g_assert_cmpstr(why, ==, cases[i].why);
	}
}

/* x is vendored and lib is missing, so only lib may be added. */
static void test_archives(G_GNUC_UNUSED void *fixture,
			  G_GNUC_UNUSED const void *data)
{
	static const struct {
		const char *file;
		const char *text;
		const char *expected;
	} downloads[] = {
		{ "x-1.1.0.tgz", "{name: x, version: 1.1.0}", "lib-2.0.0.tgz" },
		{ "x-1.1.0.tgz", "{name: x, version: 1.1.0, icon: i}",
		  "charts/x-1.1.0.tgz is not what \"helm dependency build\" would download" },
		{ "lib-2.0.0.tgz", "{name: x}",
		  "app/Chart.yaml:6: two different charts would be saved as lib-2.0.0.tgz" },
		{ "_x.tgz", "{name: x}",
		  "app/Chart.yaml:6: Helm would save x as \"_x.tgz\", and not load it from there" },
	};
	g_autoptr(plan_t) plan = plan_of(
		PLAN_HELM,
		WORDS(CHART,
		      NEEDS_LIB "- {name: x, version: 1.x, repository: '" REPO
				"'}",
		      LIB, "app/charts/x-1.1.0.tgz", downloads[0].text));

	for (size_t i = 0; i < G_N_ELEMENTS(downloads); i++) {
		g_autoptr(GError) error = NULL;
		g_autoptr(GBytes) archive = archive_of(downloads[i].text);
		g_autoptr(chart_t) chart = chart_new_packed(
			"x", "1.1.0", downloads[i].file, archive, NULL);
		struct chart *fetched[] = { NULL, chart };
		g_autoptr(GPtrArray) added =
			plan_archives(plan, fetched, &error);
		const struct chart *first = added ? added->pdata[0] : NULL;

		g_assert_true(!added || added->len == 1);
		g_assert_cmpstr(first ? first->archive.name : error->message,
				==, downloads[i].expected);
	}
}

/* NOLINTEND(bugprone-suspicious-missing-comma) */

static void add(const char *name, void (*test)(void *, const void *),
		const void *data)
{
	g_autofree char *path = g_strconcat("/plan/", name, NULL);

	g_test_add_vtable(path, 0, data, set_up, test, tear_down);
}

int main(int argc, char **argv)
{
	g_test_init(&argc, &argv, NULL);
	g_test_set_nonfatal_assertions();
	for (size_t i = 0; i < G_N_ELEMENTS(examples); i++)
		add(examples[i].name, test_example, &examples[i]);
	add("packaged-files", test_packaged_files, NULL);
	add("walk-limits", test_walk_limits, NULL);
	add("is-current", test_is_current, NULL);
	add("pick", test_pick, NULL);
	add("archives", test_archives, NULL);
	return g_test_run();
}
