#include "fetch/worker/repeatability.h"

#include "base/error.h"
#include "base/path.h"
#include "base/version.h"
#include "fetch/protocol/inspect_call.h"
#include "fetch/worker/formats/chart_archive.h"
#include "fetch/worker/formats/chart_yaml.h"
#include "fetch/worker/formats/template_calls.h"
#include "fetch/worker/formats/yaml_tree.h"

#include <jansson.h>
#include <string.h>

#define MAX_SUBCHART_DEPTH 16

static const struct limits limits = LIMITS_DEFAULT;

struct survey {
	bool prints_crds;
	uint64_t unpacked; /* bytes */
	bool tpl;
	bool by_base_name;
	bool has_equal_base_names;
	GPtrArray *keys; /* char *: of every map in the values */
	GError *if_tpl;	 /* the first fault in text that only tpl evaluates */
};

/* A chart, or a subchart at any depth. */
struct node {
	GTree *files; /* as in struct chart_contents */
	struct chart_yaml *metadata;
	char *where; /* the prefix of its paths, for messages */
	unsigned depth;
	bool orders_subcharts; /* Helm sorts them as they are declared */
	bool has_crds;	       /* in it, or below it */
};

static void node_clear(struct node *node)
{
	g_clear_pointer(&node->files, g_tree_unref);
	g_clear_pointer(&node->metadata, chart_yaml_free);
	g_free(node->where);
}

typedef struct node node_t;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(node_t, node_clear)

#define refuse(error, ...) fail(error, CHARTFS_ERROR_INVALID, __VA_ARGS__)

/* --- The order of keys --- */

/* Helm merges maps, so keys that are apart here may meet there. */
static void note_keys(struct survey *survey, const struct value *map)
{
	for (unsigned i = 0; i < map->keys->len; i++) {
		const struct value *key = map->keys->pdata[i];

		if (key->text && strpbrk(key->text, "0123456789"))
			g_ptr_array_add(survey->keys, g_strdup(key->text));
	}
}

/* Whether a number that both have goes on in first, and ends in second. */
static bool part_within_number(const char *first, const char *second)
{
	size_t at = 0;

	while (first[at] && first[at] == second[at])
		at++;
	return at > 0 && g_ascii_isdigit(first[at - 1]) &&
	       g_ascii_isdigit(first[at]) && !g_ascii_isdigit(second[at]);
}

/*
 * toYaml sorts keys so that 2h < 12h and 12h < 1h, but also 1h < 2h. The result
 * then depends on the order of the map.
 */
static bool check_keys(GPtrArray *keys, GError **error)
{
	g_ptr_array_sort(keys, text_compare_elements);
	for (unsigned i = 1; i < keys->len; i++)
		if (part_within_number(keys->pdata[i - 1], keys->pdata[i]))
			return refuse(error,
				      "its values have keys like 1h and 12h, "
				      "which toYaml may print in any order");
	return true;
}

/* --- Text that tpl may evaluate --- */

static void skim(struct survey *survey, const char *name, const char *text,
		 size_t size)
{
	struct template_calls calls = { 0 };

	template_calls_skim(&calls, text, size);
	survey->by_base_name |= calls.by_base_name;
	if (calls.varying && !survey->if_tpl)
		error_set(&survey->if_tpl, CHARTFS_ERROR_INVALID, "%s %s", name,
			  calls.varying);
	g_free(calls.varying);
}

static void skim_bytes(struct survey *survey, const char *name, GBytes *bytes)
{
	skim(survey, name, g_bytes_get_data(bytes, NULL),
	     g_bytes_get_size(bytes));
}

/* Comments are never evaluated, and escapes could hide a call. */
static void skim_yaml(struct survey *survey, const char *name, GBytes *bytes)
{
	g_autoptr(yaml_tree_t) tree =
		yaml_tree_parse_stream(name, bytes, &limits, NULL);

	/* The parser's own message might quote a secret. */
	if (!tree && !survey->if_tpl)
		error_set(&survey->if_tpl, CHARTFS_ERROR_INVALID,
			  "%s cannot be parsed", name);
	for (unsigned i = 0; tree && i < tree->nodes->len; i++) {
		const struct value *value = tree->nodes->pdata[i];

		if (value->kind == VALUE_SCALAR)
			skim(survey, name, value->text, strlen(value->text));
		else if (value->kind == VALUE_MAP)
			note_keys(survey, value);
	}
}

/* --set-json has escapes of its own. */
static void skim_argument(struct survey *survey, const char *name,
			  GBytes *bytes)
{
	if (!survey->if_tpl && memmem(g_bytes_get_data(bytes, NULL) ?: "",
				      g_bytes_get_size(bytes), "\\u", 2))
		error_set(&survey->if_tpl, CHARTFS_ERROR_INVALID,
			  "%s has a \\u escape", name);
	skim_bytes(survey, name, bytes);
}

static void skim_each(struct survey *survey, const char *name, GVariant *list,
		      void (*read)(struct survey *, const char *, GBytes *))
{
	for (size_t i = 0; i < g_variant_n_children(list); i++) {
		g_autoptr(GVariant) item = g_variant_get_child_value(list, i);
		g_autoptr(GBytes) bytes = g_variant_get_data_as_bytes(item);

		read(survey, name, bytes);
	}
}

/* --- A chart's own files --- */

static bool check_template(struct survey *survey, const char *name,
			   GBytes *bytes, GError **error)
{
	struct template_calls calls = { 0 };

	template_calls_read(&calls, g_bytes_get_data(bytes, NULL),
			    g_bytes_get_size(bytes));
	survey->tpl |= calls.tpl;
	survey->by_base_name |= calls.by_base_name;
	skim_bytes(survey, name, bytes);

	g_autofree char *varying = calls.varying;
	return !varying || refuse(error, "%s %s", name, varying);
}

static bool is_outside_reference(const char *key, const char *target)
{
	if (g_str_equal(key, "$schema"))
		return !g_str_has_prefix(target, "http://json-schema.org/") &&
		       !g_str_has_prefix(target, "https://json-schema.org/");
	return g_strv_contains(WORDS("$ref", "$dynamicRef", "$recursiveRef"),
			       key) &&
	       *target != '#';
}

static bool refers_outside(json_t *schema)
{
	const char *key;
	json_t *member;
	size_t i;

	json_array_foreach(schema, i, member)
		if (refers_outside(member))
			return true;
	json_object_foreach(schema, key, member)
		if (json_is_string(member)
			    ? is_outside_reference(key,
						   json_string_value(member))
			    : refers_outside(member))
			return true;
	return false;
}

/* Helm reads the files and URLs that a schema names. */
static bool check_schema(const char *name, GBytes *bytes, GError **error)
{
	size_t size;
	const char *text = g_bytes_get_data(bytes, &size) ?: "";
	size_t mark = text_bom_size(text, size);
	json_auto_t *schema =
		json_loadb(text + mark, size - mark,
			   JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL, NULL);

	if (!schema)
		return refuse(error, "%s cannot be parsed", name);
	return !refers_outside(schema) ||
	       refuse(error, "%s refers to another document", name);
}

static bool check_file(struct survey *survey, const struct node *node,
		       const char *path, GBytes *bytes, GError **error)
{
	g_autofree char *name = g_strconcat(node->where, path, NULL);

	if (g_str_has_prefix(path, "templates/"))
		return check_template(survey, name, bytes, error);
	if (g_str_equal(path, "values.schema.json"))
		return check_schema(name, bytes, error);
	if (g_str_equal(path, "values.yaml") || g_str_equal(path, "Chart.yaml"))
		skim_yaml(survey, name, bytes);
	else
		skim_bytes(survey, name, bytes);
	return true;
}

/* Helm counts a subchart's provenance file among the parent's files. */
static bool is_in_subchart(const char *path)
{
	return g_str_has_prefix(path, "charts/") &&
	       !g_str_has_suffix(path, ".prov");
}

static bool check_own_files(struct survey *survey, struct node *node,
			    GError **error)
{
	g_autoptr(GHashTable) base_names =
		g_hash_table_new(g_str_hash, g_str_equal);

	for (GTreeNode *file = g_tree_node_first(node->files); file;
	     file = g_tree_node_next(file)) {
		const char *path = g_tree_node_key(file);
		if (is_in_subchart(path))
			continue;
		if (!check_file(survey, node, path, g_tree_node_value(file),
				error))
			return false;

		node->has_crds |= g_str_has_prefix(path, "crds/");
		if (!g_str_has_prefix(path, "templates/") &&
		    !g_hash_table_add(base_names, (char *)path_name(path)))
			survey->has_equal_base_names = true;
	}
	return true;
}

/* --- Subcharts --- */

static bool add_unpacked(void *files, const char *path, GBytes *content,
			 GError **error)
{
	/* Helm takes the first of some files, and the last of others. */
	if (g_tree_lookup(files, path))
		return refuse(error, "an archive has %s twice", path);
	g_tree_insert(files, g_strdup(path), g_bytes_ref(content));
	return true;
}

static bool unpack(struct survey *survey, GBytes *archive, GTree *files,
		   GError **error)
{
	struct limits left = limits;
	left.unpacked_size -= survey->unpacked;

	g_autoptr(chart_contents_t) contents = chart_archive_stream(
		archive, &left, add_unpacked, files, error);
	for (GTreeNode *file = g_tree_node_first(files); file;
	     file = g_tree_node_next(file))
		survey->unpacked += g_bytes_get_size(g_tree_node_value(file));
	return contents != NULL;
}

/* The names in charts/ that Helm loads. */
static GPtrArray *list_subcharts(GTree *files)
{
	GPtrArray *names = g_ptr_array_new_with_free_func(g_free);

	for (GTreeNode *file = g_tree_node_first(files); file;
	     file = g_tree_node_next(file)) {
		const char *path = g_tree_node_key(file);
		if (!is_in_subchart(path))
			continue;

		const char *rest = path + strlen("charts/");
		g_autofree char *name = g_strndup(rest, strcspn(rest, "/"));
		if (*name != '.' && *name != '_' &&
		    !g_ptr_array_find_with_equal_func(names, name, g_str_equal,
						      NULL))
			g_ptr_array_add(names, g_steal_pointer(&name));
	}
	return names;
}

static bool load_subchart(struct survey *survey, const struct node *parent,
			  const char *name, struct node *child, GError **error)
{
	g_autofree char *path = g_strconcat("charts/", name, NULL);
	GBytes *archive = g_tree_lookup(parent->files, path);

	child->files = chart_archive_files_new();
	child->where = g_strconcat(parent->where, path, "/", NULL);
	child->depth = parent->depth + 1;
	child->orders_subcharts = parent->orders_subcharts;
	if (archive)
		return !g_str_has_suffix(name, ".tgz") ||
		       unpack(survey, archive, child->files, error);

	for (GTreeNode *file = g_tree_node_first(parent->files); file;
	     file = g_tree_node_next(file)) {
		const char *below = path_below(path, g_tree_node_key(file));

		if (below)
			g_tree_insert(child->files, g_strdup(below),
				      g_bytes_ref(g_tree_node_value(file)));
	}
	return true;
}

/* Helm's releases differ on which constraints a prerelease satisfies. */
static bool is_declared(const struct node *parent,
			const struct chart_yaml *child)
{
	const GPtrArray *dependencies = parent->metadata->dependencies;

	for (unsigned i = 0; i < dependencies->len; i++) {
		const struct dependency *declared = dependencies->pdata[i];

		if (g_strcmp0(declared->name, child->name) == 0 &&
		    declared->version && !strchr(child->version, '-') &&
		    version_satisfies(child->version, declared->version))
			return true;
	}
	return false;
}

static bool check_chart(struct survey *survey, struct node *node,
			GError **error);

/* Helm loads subcharts in the order of a map, and sorts only declared ones. */
static bool check_subcharts(struct survey *survey, struct node *node,
			    GError **error)
{
	g_autoptr(GPtrArray) names = list_subcharts(node->files);
	g_autoptr(GHashTable) seen = text_set_new();
	unsigned unordered_crds = 0;

	for (unsigned i = 0; i < names->len; i++) {
		g_auto(node_t) child = { 0 };
		if (!load_subchart(survey, node, names->pdata[i], &child,
				   error))
			return false;

		/* Helm fails on such a thing, unless .helmignore hides it. */
		if (!g_tree_lookup(child.files, "Chart.yaml") &&
		    !g_tree_lookup(child.files, "requirements.yaml"))
			continue;
		if (!check_chart(survey, &child, error))
			return false;
		if (!g_hash_table_add(seen, g_strdup(child.metadata->name)))
			return refuse(error,
				      "%scharts/ has two charts named %s, and "
				      "helm may take either",
				      node->where, child.metadata->name);

		node->has_crds |= child.has_crds;
		unordered_crds +=
			child.has_crds && !(node->orders_subcharts &&
					    is_declared(node, child.metadata));
	}
	return !survey->prints_crds || unordered_crds < 2 ||
	       refuse(error,
		      "%scharts/ has undeclared charts with CRDs, which helm "
		      "prints in any order",
		      node->where);
}

static bool check_chart(struct survey *survey, struct node *node,
			GError **error)
{
	GBytes *metadata = g_tree_lookup(node->files, "Chart.yaml");
	GBytes *requirements = g_tree_lookup(node->files, "requirements.yaml");

	if (node->depth > MAX_SUBCHART_DEPTH)
		return refuse(error, "its subcharts nest too deeply");
	if (metadata)
		node->metadata = chart_yaml_load("", metadata, requirements,
						 &limits, NULL);
	if (!node->metadata)
		return refuse(error, "%sChart.yaml is missing or invalid",
			      node->where);

	/* Helm's sorting does not go below a chart that declares nothing. */
	node->orders_subcharts &= node->metadata->dependencies->len > 0;
	return check_own_files(survey, node, error) &&
	       check_subcharts(survey, node, error);
}

/* --- The whole render --- */

static bool load_root(struct survey *survey, GVariant *archive, GVariant *files,
		      struct node *root, GError **error)
{
	*root = (struct node){ .files = chart_archive_files_new(),
			       .where = g_strdup(""),
			       .orders_subcharts = true };

	g_autoptr(GBytes) packed = g_variant_get_data_as_bytes(archive);
	if (g_bytes_get_size(packed) > 0)
		return unpack(survey, packed, root->files, error);

	for (size_t i = 0; i < g_variant_n_children(files); i++) {
		g_autoptr(GVariant) content = NULL;
		char *path;

		g_variant_get_child(files, i, "(^ay@ay)", &path, &content);
		g_tree_insert(root->files, path,
			      g_variant_get_data_as_bytes(content));
	}
	return true;
}

static bool check_render(struct survey *survey, GVariant *inputs,
			 struct node *root, GError **error)
{
	gboolean prints_crds;
	g_autoptr(GVariant) arguments = NULL;
	g_autoptr(GVariant) values = NULL;
	g_autoptr(GVariant) set_files = NULL;
	g_autoptr(GVariant) archive = NULL;
	g_autoptr(GVariant) files = NULL;

	g_variant_get(inputs, RENDER_INPUTS_FORMAT, &prints_crds, &arguments,
		      &values, &set_files, &archive, &files);
	survey->prints_crds = prints_crds;
	if (!load_root(survey, archive, files, root, error) ||
	    !check_chart(survey, root, error))
		return false;

	skim_each(survey, "an argument", arguments, skim_argument);
	skim_each(survey, "a values file", values, skim_yaml);
	skim_each(survey, "a file of --set-file", set_files, skim_bytes);
	if (survey->tpl && survey->if_tpl)
		return refuse(error, "it uses tpl, and %s",
			      survey->if_tpl->message);
	if (!check_keys(survey->keys, error))
		return false;
	return !survey->by_base_name || !survey->has_equal_base_names ||
	       refuse(error, "it uses AsConfig or AsSecrets, which take either "
			     "of two files with one base name");
}

GVariant *repeatability_of(GVariant *inputs)
{
	g_autoptr(GPtrArray) keys = g_ptr_array_new_with_free_func(g_free);
	struct survey survey = { .keys = keys };
	g_auto(node_t) root = { 0 };
	g_autoptr(GError) error = NULL;
	bool repeats = check_render(&survey, inputs, &root, &error);

	g_autofree char *name =
		g_utf8_make_valid(root.metadata ? root.metadata->name : "", -1);
	g_autofree char *reason =
		g_utf8_make_valid(repeats ? "" : error->message, -1);
	g_clear_error(&survey.if_tpl);
	return g_variant_new(RENDER_ANSWER_TYPE, name, reason, survey.tpl);
}
