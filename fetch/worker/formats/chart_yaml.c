#include "fetch/worker/formats/chart_yaml.h"

#include "base/digest.h"
#include "base/error.h"
#include "base/path.h"
#include "base/version.h"
#include "fetch/worker/formats/go_json.h"
#include "fetch/worker/formats/yaml_tree.h"

#include <inttypes.h>
#include <string.h>

static void dependency_free(void *data)
{
	struct dependency *dependency = data;

	g_free(dependency->name);
	g_free(dependency->version);
	g_free(dependency->repository);
	g_free(dependency->condition);
	g_free(dependency->alias);
	g_free(dependency->tags);
	g_free(dependency->import_values);
	g_free(dependency);
}

/* Like Helm, turns all white space into blanks and drops unprintable text. */
static char *clean_text(const struct value *scalar)
{
	g_autofree char *raw = go_json_text(scalar);
	g_autofree char *text = g_utf8_make_valid(raw, -1);
	GString *clean = g_string_new(NULL);

	for (const char *next = text; *next; next = g_utf8_next_char(next)) {
		gunichar character = g_utf8_get_char(next);

		if (g_unichar_isspace(character) || character == '\v' ||
		    character == 0x85)
			g_string_append_c(clean, ' ');
		else if (g_unichar_isprint(character) &&
			 g_unichar_type(character) != G_UNICODE_PRIVATE_USE)
			g_string_append_unichar(clean, character);
	}
	return g_string_free(clean, false);
}

/* Leaves *out alone if the field is null or not there. */
static bool read_text(const char *file, const struct value *map,
		      const char *key, char **out, GError **error)
{
	const struct value *value = value_get(map, key);

	if (value_is_null(value))
		return true;
	if (!value_expect(value, VALUE_SCALAR, file, key, error))
		return false;
	g_free(*out);
	*out = clean_text(value);
	if (!**out)
		g_clear_pointer(out, g_free);
	return true;
}

static bool read_json_list(const char *file, const struct value *map,
			   const char *key, char **out, GError **error)
{
	const GPtrArray *items;
	if (!value_read_list(map, key, file, &items, error))
		return false;
	if (value_get(map, key))
		g_clear_pointer(out, g_free);
	if (items->len == 0)
		return true;

	g_autoptr(GString) json = g_string_new(NULL);
	for (unsigned i = 0; i < items->len; i++) {
		const struct value *item = items->pdata[i];

		g_string_append_c(json, i ? ',' : '[');
		if (strcmp(key, "tags") != 0) {
			go_json_append_value(json, item);
			continue;
		}
		if (!value_is_null(item) &&
		    !value_expect(item, VALUE_SCALAR, file, "a tag", error))
			return false;

		g_autofree char *tag = item->text ? clean_text(item) : NULL;
		go_json_append_string(json, tag ?: "");
	}
	*out = g_strconcat(json->str, "]", NULL);
	return true;
}

static bool read_dependency(const char *file, const struct value *map,
			    struct dependency *out, GError **error)
{
	out->line = map->line;
	return value_expect(map, VALUE_MAP, file, "a dependency", error) &&
	       read_text(file, map, "name", &out->name, error) &&
	       read_text(file, map, "version", &out->version, error) &&
	       read_text(file, map, "repository", &out->repository, error) &&
	       read_text(file, map, "condition", &out->condition, error) &&
	       read_text(file, map, "alias", &out->alias, error) &&
	       value_read_bool(map, "enabled", file, &out->enabled, error) &&
	       read_json_list(file, map, "tags", &out->tags, error) &&
	       read_json_list(file, map, "import-values", &out->import_values,
			      error);
}

/*
 * Go decodes a list over the entries that it already has, so those of a
 * requirements.yaml inherit fields from Chart.yaml's, by position.
 */
static bool read_dependency_list(const char *file, const struct value *list,
				 const struct limits *limits, GPtrArray *out,
				 GError **error)
{
	if (!value_is_null(list) &&
	    !value_expect(list, VALUE_LIST, file, "dependencies", error))
		return false;

	unsigned count = list->items ? list->items->len : 0;
	if (count > limits->charts_per_manifest)
		return fail(error, CHARTFS_ERROR_TOO_LARGE,
			    "%s:%u: more charts than charts-per-manifest "
			    "(%" PRIu64 ")",
			    file, list->line, limits->charts_per_manifest);

	g_ptr_array_set_size(out, (int)MIN(out->len, count));
	for (unsigned i = 0; i < count; i++) {
		if (i == out->len)
			g_ptr_array_add(out, g_new0(struct dependency, 1));
		if (!read_dependency(file, list->items->pdata[i], out->pdata[i],
				     error))
			return false;
	}
	return true;
}

static bool read_dependencies(const char *file, const struct value *root,
			      const struct limits *limits, GPtrArray *out,
			      GError **error)
{
	g_autoptr(GPtrArray) lists = value_get_all(root, "dependencies");

	for (unsigned i = 0; i < lists->len; i++)
		if (!read_dependency_list(file, lists->pdata[i], limits, out,
					  error))
			return false;
	return true;
}

static void append_field(GString *json, const char *key, const char *text)
{
	if (!text)
		return;
	g_string_append_printf(json, ",\"%s\":", key);
	go_json_append_string(json, text);
}

static void append_dependencies(GString *json, const GPtrArray *dependencies)
{
	g_string_append_c(json, '[');
	for (unsigned i = 0; i < dependencies->len; i++) {
		const struct dependency *next = dependencies->pdata[i];

		g_string_append(json, i ? ",{\"name\":" : "{\"name\":");
		go_json_append_string(json, next->name ?: "");
		append_field(json, "version", next->version);
		append_field(json, "repository", next->repository ?: "");
		append_field(json, "condition", next->condition);
		if (next->tags)
			g_string_append_printf(json, ",\"tags\":%s",
					       next->tags);
		if (next->enabled)
			g_string_append(json, ",\"enabled\":true");
		if (next->import_values)
			g_string_append_printf(json, ",\"import-values\":%s",
					       next->import_values);
		append_field(json, "alias", next->alias);
		g_string_append_c(json, '}');
	}
	g_string_append_c(json, ']');
}

/* The rest of Helm's metadata, which only templates read. */
static const char *const other_fields[] = {
	"home",	       "sources",    "description", "keywords",
	"maintainers", "icon",	     "condition",   "tags",
	"appVersion",  "deprecated", "annotations", "kubeVersion",
	"type",
};

/* NULL if Helm would leave the field out of a file that it writes. */
static char *field_to_json(const char *key, const struct value *value)
{
	if (value_is_empty(value))
		return NULL;

	GString *json = g_string_new(NULL);
	if (g_str_equal(key, "deprecated"))
		go_json_append_value(json, value);
	else if (g_str_equal(key, "annotations"))
		go_json_append_strings(json, value, go_json_text);
	else
		go_json_append_strings(json, value, clean_text);
	return g_string_free(json, g_str_equal(json->str, "false"));
}

static void read_other_fields(struct chart_yaml *chart,
			      const struct value *root)
{
	for (size_t i = 0; i < G_N_ELEMENTS(other_fields); i++) {
		const char *key = other_fields[i];
		const struct value *value = value_get(root, key);
		if (value_is_null(value))
			continue;

		char *json = field_to_json(key, value);
		g_datalist_set_data_full(&chart->other_fields, key, json,
					 json ? g_free : NULL);
	}
}

/* JSON is YAML, once the characters that YAML forbids or folds are escaped. */
static void append_line(GString *yaml, const char *key, const char *json)
{
	g_string_append_printf(yaml, "%s: ", key);
	for (const char *next = json; *next; next = g_utf8_next_char(next)) {
		gunichar character = g_utf8_get_char(next);

		if (g_unichar_iscntrl(character) || character == 0xfeff ||
		    character == 0xfffe || character == 0xffff)
			g_string_append_printf(yaml, "\\u%04x", character);
		else
			g_string_append_unichar(yaml, character);
	}
	g_string_append_c(yaml, '\n');
}

static void append_text_line(GString *yaml, const char *key, const char *text)
{
	g_autoptr(GString) json = g_string_new(NULL);

	go_json_append_string(json, text);
	append_line(yaml, key, json->str);
}

char *chart_yaml_format(struct chart_yaml *chart)
{
	GString *yaml = g_string_new(NULL);

	append_text_line(yaml, "apiVersion", chart->api_version);
	append_text_line(yaml, "name", chart->name);
	append_text_line(yaml, "version", chart->version);
	for (size_t i = 0; i < G_N_ELEMENTS(other_fields); i++) {
		const char *json = g_datalist_get_data(&chart->other_fields,
						       other_fields[i]);

		if (json)
			append_line(yaml, other_fields[i], json);
	}
	if (chart->lists_dependencies) {
		g_autoptr(GString) json = g_string_new(NULL);

		append_dependencies(json, chart->dependencies);
		append_line(yaml, "dependencies", json->str);
	}
	return g_string_free(yaml, false);
}

bool chart_yaml_is_type(const char *text)
{
	return g_strv_contains(WORDS("", "application", "library"), text);
}

bool chart_yaml_is_alias(const char *text)
{
	return !text[strspn(text,
			    G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS "_-")];
}

static bool check_identity(const struct chart_yaml *chart, const char *file,
			   const struct value *root, GError **error)
{
	const char *key = NULL;
	const char *problem = "is missing";
	const char *type = value_get_text(root, "type") ?: "";

	if (!chart->name || !chart->version) {
		key = chart->name ? "version" : "name";
	} else if (strchr(chart->name, '/') ||
		   g_strv_contains(WORDS(".", ".."), chart->name)) {
		key = "name";
		problem = "must not be a path";
	} else if (!version_is_valid(chart->version)) {
		key = "version";
		problem = "is not a semantic version";
	} else if (!chart_yaml_is_type(type)) {
		key = "type";
		problem = "must be application or library";
	}

	return !key ||
	       fail(error, CHARTFS_ERROR_INVALID, "%s:%u: the chart's %s %s",
		    file, (value_get(root, key) ?: root)->line, key, problem);
}

static bool read_metadata(struct chart_yaml *chart, const char *file,
			  const struct value *root, const struct limits *limits,
			  GError **error)
{
	if (!value_is_null(root) &&
	    !value_expect(root, VALUE_MAP, file, "the file", error))
		return false;

	const struct value *dependencies = value_get(root, "dependencies");
	if (dependencies || !chart->file) {
		g_free(chart->file);
		chart->file = g_strdup(file);
	}
	if (!read_text(file, root, "apiVersion", &chart->api_version, error) ||
	    !read_text(file, root, "name", &chart->name, error) ||
	    !read_text(file, root, "version", &chart->version, error) ||
	    !read_dependencies(file, root, limits, chart->dependencies, error))
		return false;

	if (dependencies)
		chart->lists_dependencies = !value_is_null(dependencies);
	read_other_fields(chart, root);
	chart->api_version = chart->api_version ?: g_strdup("v1");
	return check_identity(chart, file, root, error);
}

struct chart_yaml *chart_yaml_parse(const char *name, GBytes *bytes,
				    const struct limits *limits, GError **error)
{
	g_autoptr(yaml_tree_t) tree =
		yaml_tree_parse(name, bytes, limits, error);
	if (!tree)
		return NULL;

	g_autoptr(chart_yaml_t) chart = g_new0(struct chart_yaml, 1);
	chart->dependencies = g_ptr_array_new_with_free_func(dependency_free);
	if (!read_metadata(chart, name, tree->root, limits, error))
		return NULL;
	return g_steal_pointer(&chart);
}

static bool check_dependencies(const struct chart_yaml *chart, GError **error)
{
	g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);

	for (unsigned i = 0; i < chart->dependencies->len; i++) {
		const struct dependency *next = chart->dependencies->pdata[i];
		const char *problem = NULL;

		if (!next->name)
			problem = "a dependency has no name";
		else if (next->alias && !chart_yaml_is_alias(next->alias))
			problem = "an alias may hold only letters, digits, "
				  "\"_\" and \"-\"";
		else if (!g_hash_table_add(seen, next->alias ?: next->name))
			problem = "another dependency has this name or alias";
		if (problem)
			return fail(error, CHARTFS_ERROR_INVALID, "%s:%u: %s",
				    chart->file, next->line, problem);
	}
	return true;
}

struct chart_yaml *chart_yaml_load(const char *directory, GBytes *bytes,
				   GBytes *requirements,
				   const struct limits *limits, GError **error)
{
	g_autofree char *file = path_child(directory, "Chart.yaml");
	g_autoptr(chart_yaml_t) chart =
		chart_yaml_parse(file, bytes, limits, error);
	if (!chart)
		return NULL;

	if (requirements) {
		g_autofree char *name =
			path_child(directory, "requirements.yaml");
		g_autoptr(yaml_tree_t) tree =
			yaml_tree_parse(name, requirements, limits, error);

		if (!tree ||
		    !read_metadata(chart, name, tree->root, limits, error))
			return NULL;
	}
	return check_dependencies(chart, error) ? g_steal_pointer(&chart)
						: NULL;
}

GPtrArray *chart_yaml_skim(GBytes *bytes, const struct limits *limits)
{
	GPtrArray *found = g_ptr_array_new_with_free_func(dependency_free);
	g_autoptr(yaml_tree_t) tree = yaml_tree_parse("", bytes, limits, NULL);
	const struct value *list =
		tree ? value_get(tree->root, "dependencies") : NULL;
	if (!list || list->kind != VALUE_LIST)
		return found;

	for (unsigned i = 0; i < list->items->len; i++) {
		struct dependency *next = g_new0(struct dependency, 1);

		read_dependency("", list->items->pdata[i], next, NULL);
		if (next->name && next->repository)
			g_ptr_array_add(found, next);
		else
			dependency_free(next);
	}
	return found;
}

void chart_yaml_free(struct chart_yaml *chart)
{
	if (!chart)
		return;
	g_free(chart->api_version);
	g_free(chart->name);
	g_free(chart->version);
	g_free(chart->file);
	g_ptr_array_unref(chart->dependencies);
	g_datalist_clear(&chart->other_fields);
	g_free(chart);
}

struct chart_lock *chart_lock_parse(const char *name, GBytes *bytes,
				    const struct limits *limits, GError **error)
{
	g_autoptr(yaml_tree_t) tree =
		yaml_tree_parse(name, bytes, limits, error);
	if (!tree)
		return NULL;

	const struct value *root = tree->root;
	g_autoptr(chart_lock_t) lock = g_new0(struct chart_lock, 1);
	if (value_is_null(root))
		return g_steal_pointer(&lock);

	lock->digest_line = (value_get(root, "digest") ?: root)->line;
	lock->dependencies = g_ptr_array_new_with_free_func(dependency_free);
	if (!value_expect(root, VALUE_MAP, name, "the file", error) ||
	    !read_text(name, root, "digest", &lock->digest, error) ||
	    !read_dependencies(name, root, limits, lock->dependencies, error))
		return NULL;
	return g_steal_pointer(&lock);
}

void chart_lock_free(struct chart_lock *lock)
{
	if (!lock)
		return;
	g_free(lock->digest);
	g_clear_pointer(&lock->dependencies, g_ptr_array_unref);
	g_free(lock);
}

char *chart_lock_digest(const struct chart_yaml *chart,
			const struct chart_lock *lock)
{
	g_autoptr(GString) json =
		g_string_new(lock ? "[" : "{\"dependencies\":");

	append_dependencies(json, chart->dependencies);
	if (lock)
		append_dependencies(g_string_append_c(json, ','),
				    lock->dependencies);
	g_string_append_c(json, lock ? ']' : '}');

	struct digest digest = digest_of(json->str, json->len);
	return digest_reference(&digest);
}
