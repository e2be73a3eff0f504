/* The readers of manifests and indexes. Each case is text in, text out. */
#include "fetch/worker/formats/chart_yaml.h"
#include "fetch/worker/formats/go_json.h"
#include "fetch/worker/formats/helmignore.h"
#include "fetch/worker/formats/index_yaml.h"
#include "fetch/worker/formats/kustomization.h"

#include <string.h>

#define BOM "\xef\xbb\xbf"
#define HEAD "name: app\nversion: 1.0.0\n"
#define INDEX "apiVersion: v1\nentries:\n"

static const struct limits limits = { .manifest_size = 4096,
				      .yaml_depth = 6,
				      .yaml_nodes = 100,
				      .charts_per_manifest = 2 };

/* Appends a description of what it has read, or else sets error. */
typedef void reader(GBytes *bytes, GString *out, GError **error);

static GBytes *bytes_of(const char *text)
{
	return g_bytes_new_static(text, strlen(text));
}

static void read_tree(GBytes *bytes, GString *out, GError **error)
{
	g_autoptr(yaml_tree_t) tree =
		yaml_tree_parse("f", bytes, &limits, error);

	if (tree)
		go_json_append_value(out, tree->root);
}

static void read_documents(GBytes *bytes, GString *out, GError **error)
{
	g_autoptr(yaml_tree_t) tree =
		yaml_tree_parse_stream("f", bytes, &limits, error);

	if (tree)
		go_json_append_value(out, tree->root);
}

static void append_charts(GString *out, const GPtrArray *charts)
{
	for (unsigned i = 0; charts && i < charts->len; i++) {
		const struct kustomize_chart *chart = charts->pdata[i];

		g_string_append_printf(out, "[%u %s %s %s %s]", chart->line,
				       chart->name, chart->version ?: "-",
				       chart->repository ?: "-", chart->home);
	}
}

static void read_kustomization(GBytes *bytes, GString *out, GError **error)
{
	g_autoptr(kustomization_t) read =
		kustomization_parse("f", bytes, &limits, error);

	append_charts(out, read ? read->charts : NULL);
}

static void read_generators(GBytes *bytes, GString *out, GError **error)
{
	g_autoptr(kustomization_t) read =
		kustomization_parse_generators("f", bytes, &limits, error);

	append_charts(out, read ? read->charts : NULL);
}

static void append_chart(GString *out, const struct chart_yaml *chart)
{
	if (!chart)
		return;
	g_string_append_printf(out, "%s %s %s", chart->api_version, chart->name,
			       chart->version);
	for (unsigned i = 0; i < chart->dependencies->len; i++) {
		const struct dependency *next = chart->dependencies->pdata[i];

		g_string_append_printf(out, " [%s:%u %s %s]", chart->file,
				       next->line, next->name,
				       next->version ?: "-");
	}
}

static void read_chart(GBytes *bytes, GString *out, GError **error)
{
	g_autoptr(chart_yaml_t) chart =
		chart_yaml_load("d", bytes, NULL, &limits, error);

	append_chart(out, chart);
}

static void read_requirements(GBytes *bytes, GString *out, GError **error)
{
	g_autoptr(GBytes) base = bytes_of(
		HEAD "dependencies: [{name: a, version: 2.x}, {name: b}]");
	g_autoptr(chart_yaml_t) chart =
		chart_yaml_load("d", base, bytes, &limits, error);

	append_chart(out, chart);
}

/* Lists the paths that are ignored. */
static void read_helmignore(GBytes *bytes, GString *out, GError **error)
{
	static const char *const files[] = { "a.txt", "b.md", "docs",
					     "sub/a.txt", "templates/.swp" };
	g_autoptr(helmignore_t) rules = helmignore_parse("d", bytes, error);

	if (rules && helmignore_ignores(rules, "docs", true))
		g_string_append(out, "docs/ ");
	for (size_t i = 0; rules && i < G_N_ELEMENTS(files); i++)
		if (helmignore_ignores(rules, files[i], false))
			g_string_append_printf(out, "%s ", files[i]);
}

/* One byte at a time, so that every escape is split between reads. */
static size_t feed(void *data, char *buffer, G_GNUC_UNUSED size_t size)
{
	const char **text = data;

	if (!**text)
		return 0;
	*buffer = *(*text)++;
	return 1;
}

static void visit(const char *name, const struct index_entries *entries,
		  void *out)
{
	g_autoptr(GArray) all = index_entries_unpack(entries);

	for (unsigned i = 0; i < all->len; i++) {
		struct index_entry entry =
			g_array_index(all, struct index_entry, i);

		g_string_append_printf(out, "[%s %s %s %s]", name,
				       entry.version, entry.url, entry.digest);
	}
}

static void read_index(GBytes *bytes, GString *out, GError **error)
{
	const char *text = g_bytes_get_data(bytes, NULL);
	g_autoptr(yaml_stream_t) stream = yaml_stream_new(feed, &text, &limits);

	index_yaml_read(stream, visit, out, error);
}

static const struct example {
	const char *name;
	reader *read;
	const char *text;
	const char *expected; /* the description, or the error's message */
} examples[] = {
	{ "yaml/scalars", read_tree, "[yes, 'yes', 0x10, 1.10, ~, 1.2.3]",
	  "[true,\"yes\",16,1.1,null,\"1.2.3\"]" },
	{ "yaml/bom-crlf", read_tree, BOM "a: 1\r\nb: x\r\n",
	  "{\"a\":1,\"b\":\"x\"}" },
	{ "yaml/last-key-wins", read_tree, "{a: 1, a: 2}", "{\"a\":2}" },
	{ "yaml/first-document", read_tree, "1\n---\n2\n", "1" },
	{ "yaml/merge-overrides", read_tree, "{a: 1, <<: {a: 2}}",
	  "{\"a\":2}" },
	{ "yaml/merge-in-resources", read_documents,
	  "{a: 1, <<: {a: 2}}\n---\n3", "[{\"a\":1},3]" },
	{ "yaml/escaped-quote", read_tree,
	  "- \"a\\'b\"\n- \"\\\\'\"\n- 'c\\'\n- d\\'e",
	  "[\"a'b\",\"\\\\'\",\"c\\\\\",\"d\\\\'e\"]" },
	{ "yaml/typed-keys", read_tree, "{on: 1, 'off': 2, 0x10: 3, 1.10: 4}",
	  "{\"1.1\":4,\"16\":3,\"off\":2,\"true\":1}" },
	{ "yaml/no-anchor", read_tree, "a: 1\nb: *c",
	  "f:2: an alias names no anchor" },
	{ "yaml/cycle", read_tree, "&a [*a]",
	  "f:1: an anchor contains itself" },
	{ "yaml/syntax", read_tree, "a: 1\nb: c: d",
	  "f:2: invalid YAML: mapping values are not allowed in this context" },
	{ "yaml/depth", read_tree, "[[[[[[[]]]]]]]",
	  "f:1: nested past yaml-depth (6)" },
	{ "yaml/expansion", read_tree,
	  "- &a [1,1,1,1,1]\n- &b [*a,*a,*a,*a]\n- [*b,*b,*b]",
	  "f:3: expands past yaml-nodes (100)" },

	{ "kustomization/bom-crlf-case", read_kustomization,
	  BOM "HELMCHARTS:\r\n- Name: x\r\n  version: 1.0.0\r\n  REPO: r\r\n",
	  "[2 x 1.0.0 r charts]" },
	{ "kustomization/old-form", read_kustomization,
	  "helmCharts: [{name: x}]\nhelmChartInflationGenerator: [{chartName: z, chartHome: h}]",
	  "[1 x - - h][2 z - - h]" },
	{ "kustomization/globals-win", read_kustomization,
	  "helmGlobals: {}\nhelmChartInflationGenerator: [{chartName: z, chartHome: h}]",
	  "[2 z - - charts]" },
	{ "kustomization/merged-spellings", read_kustomization,
	  "helmCharts: [{name: x, repo: ''}]\nHelmCharts: [{name: z, version: v1, repo: r}, {}]",
	  "[1 x v1 - charts]" },
	{ "kustomization/null-keeps-a-string", read_kustomization,
	  "helmCharts: [{name: x, version: null, Version: v1}]",
	  "[1 x v1 - charts]" },
	{ "kustomization/number", read_kustomization,
	  "helmCharts:\n- name: x\n  version: 1.10",
	  "f:3: version must be a string: put 1.10 in quotes" },
	{ "kustomization/unknown-field", read_kustomization,
	  "helmCharts:\n- name: x\n  digest: d",
	  "f:3: unknown field \"digest\"" },
	{ "kustomization/no-name", read_kustomization, "helmCharts:\n- repo: r",
	  "f:2: a chart has no name" },
	{ "kustomization/no-list", read_kustomization, "\nhelmCharts: x",
	  "f:2: helmCharts must be a list" },
	{ "kustomization/empty", read_kustomization, "",
	  "f:1: the file is empty" },
	{ "kustomization/generators", read_generators,
	  "kind: Other\n---\nkind: List\nitems:\n- {apiVersion: builtin, kind: HelmChartInflationGenerator, name: x, chartHome: h}",
	  "[5 x - - h]" },

	{ "chart/bom-crlf-case", read_chart,
	  BOM
	  "APIVERSION: v2\r\nName: app\r\nversion: 1.0.0\r\nDependencies:\r\n- name: x\r\n",
	  "v2 app 1.0.0 [d/Chart.yaml:5 x -]" },
	{ "chart/number", read_chart,
	  HEAD "dependencies: [{name: x, version: 1.10}]",
	  "v1 app 1.0.0 [d/Chart.yaml:3 x 1.1]" },
	{ "chart/bad-version", read_chart, "name: app\nversion: new",
	  "d/Chart.yaml:2: the chart's version is not a semantic version" },
	{ "chart/path-as-name", read_chart, "name: ../a\nversion: 1.0.0",
	  "d/Chart.yaml:1: the chart's name must not be a path" },
	{ "chart/same-alias", read_chart,
	  HEAD "dependencies:\n- name: x\n- {name: z, alias: x}",
	  "d/Chart.yaml:5: another dependency has this name or alias" },
	{ "chart/too-many", read_chart, HEAD "dependencies: [{}, {}, {}]",
	  "d/Chart.yaml:3: more charts than charts-per-manifest (2)" },
	{ "chart/requirements-inherit", read_requirements,
	  "dependencies: [{name: c}]",
	  "v1 app 1.0.0 [d/requirements.yaml:1 c 2.x]" },
	{ "chart/requirements-error", read_requirements, "dependencies:\n- x",
	  "d/requirements.yaml:2: a dependency must be a map" },

	{ "helmignore/bom-crlf", read_helmignore, BOM "*.txt\r\n# b.md\r\n",
	  "a.txt sub/a.txt templates/.swp " },
	{ "helmignore/rooted", read_helmignore, "/[a-b].*",
	  "a.txt b.md templates/.swp " },
	{ "helmignore/directory", read_helmignore, "docs/",
	  "docs/ templates/.swp " },
	{ "helmignore/negated", read_helmignore, "!*.txt",
	  "docs/ b.md docs templates/.swp " },
	{ "helmignore/double-star", read_helmignore, "\n**/a",
	  "d/.helmignore:2: Helm does not allow ** in a rule" },
	{ "helmignore/malformed-unseen", read_helmignore, "b*[\ndocs\\/",
	  "templates/.swp " },
	{ "helmignore/malformed-seen", read_helmignore, "a*[",
	  "d/.helmignore:1: malformed pattern" },
	{ "helmignore/malformed", read_helmignore, "[a",
	  "d/.helmignore:1: malformed pattern" },

	{ "index/bom-crlf-case", read_index,
	  BOM
	  "APIVersion: v1\r\nEntries:\r\n  x:\r\n  - {Name: x, VERSION: 1.0.0, urls: [u, v], digest: d}\r\n",
	  "[x 1.0.0 u d]" },
	{ "index/invalid-entries", read_index,
	  INDEX
	  "  x: [{name: x, version: new}, {version: 1.0.0}, {name: x, version: 2.0.0, type: t}, {name: x, version: 3.0.0}]",
	  "[x 3.0.0  ]" },
	{ "index/merge", read_index,
	  INDEX
	  "  x: [&a {name: x, version: 1.0.0, urls: [u]}, {<<: *a, version: 2.0.0}]",
	  "[x 1.0.0 u ][x 2.0.0 u ]" },
	{ "index/json-surrogates", read_index,
	  "{\"apiVersion\":\"v1\",\"entries\":{\"x\":[{\"name\":\"x\",\"version\":\"1.0.0\",\"urls\":[\"\\ud83d\\ude00\\ud83d\"]}]}}",
	  "[x 1.0.0 \U0001f600\ufffd ]" },
	{ "index/html", read_index, "<html>",
	  "it has no apiVersion, and so is no Helm index" },
	{ "index/no-anchor", read_index, INDEX "  x: *a",
	  "line 3: an alias has no anchor" },
};

static void test_example(const void *data)
{
	const struct example *example = data;
	g_autoptr(GBytes) bytes = bytes_of(example->text);
	g_autoptr(GString) out = g_string_new(NULL);
	g_autoptr(GError) error = NULL;

	example->read(bytes, out, &error);
	g_assert_cmpstr(error ? error->message : out->str, ==,
			example->expected);
}

/* The digest is the one that Helm writes for these dependencies. */
static void test_lock_digest(void)
{
	g_autoptr(GBytes) declared = bytes_of(
		HEAD "dependencies:\n"
		     "- name: x\n  alias: al\n  version: '>=1.0.0 <2'\n"
		     "  repository: http://127.0.0.1:18207\n"
		     "  condition: a.b\n  tags: [t]\n  enabled: true\n"
		     "  import-values: [{parent: p, child: c}, s]\n");
	g_autoptr(GBytes) locked =
		bytes_of("dependencies:\n- name: x\n  version: 1.2.5\n"
			 "  repository: http://127.0.0.1:18207\n");
	g_autoptr(chart_yaml_t) chart =
		chart_yaml_load("", declared, NULL, &limits, NULL);
	g_autoptr(chart_lock_t) lock =
		chart_lock_parse("Chart.lock", locked, &limits, NULL);
	g_autofree char *digest = chart_lock_digest(chart, lock);

	g_assert_cmpstr(digest, ==,
			"sha256:d5445a3ef5971a43a1c5b1d4b64e8c1a"
			"fc2db8969169291c5ee6200425028c7f");
}

int main(int argc, char **argv)
{
	g_test_init(&argc, &argv, NULL);
	g_test_set_nonfatal_assertions();
	for (size_t i = 0; i < G_N_ELEMENTS(examples); i++) {
		g_autofree char *path =
			g_strconcat("/", examples[i].name, NULL);

		g_test_add_data_func(path, &examples[i], test_example);
	}
	g_test_add_func("/chart/lock-digest", test_lock_digest);
	return g_test_run();
}
