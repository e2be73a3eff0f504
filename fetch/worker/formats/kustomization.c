#include "fetch/worker/formats/kustomization.h"

#include "base/error.h"

#include <string.h>

#define DEFAULT_HOME "charts"

/* How one of the ways to declare a chart spells its fields. */
struct form {
	const char *name;
	const char *version;
	const char *repository;
	const char *home;	   /* NULL if it has none of its own */
	const char *const *fields; /* all that it allows; NULL for any */
};

static const struct form chart_form = {
	"name", "version", "repo",
	.fields = WORDS("name", "version", "repo", "releaseName", "namespace",
			"additionalValuesFiles", "valuesFile", "valuesInline",
			"valuesMerge", "includeCRDs", "skipHooks",
			"apiVersions", "kubeVersion", "nameTemplate",
			"skipTests", "debug", "devel")
};

static const struct form old_form = {
	"chartName", "chartVersion", "chartRepoUrl", "chartHome",
	WORDS("chartName", "chartVersion", "chartRepoUrl", "chartHome",
	      "chartRepoName", "helmBin", "helmHome", "values", "valuesLocal",
	      "valuesMerge", "releaseName", "releaseNamespace", "extraArgs")
};

static const struct form generator_form = { "name", "version", "repo",
					    "chartHome", NULL };

static const char *const rewriting_fields[] = {
	"patches",
	"patchesStrategicMerge",
	"patchesJson6902",
	"replacements",
	"transformers",
	"components",
	"generators",
	"helmCharts",
	"helmChartInflationGenerator",
	"vars",
	"configurations",
	NULL,
};

static bool check_string(const char *file, const struct value *value,
			 const char *what, GError **error)
{
	if (!value_expect(value, VALUE_SCALAR, file, what, error))
		return false;
	if (value_scalar_type(value) != SCALAR_STRING)
		return fail(error, CHARTFS_ERROR_INVALID,
			    "%s:%u: %s must be a string: put %.80s in quotes",
			    file, value->line, what, value->text);
	return true;
}

/* Leaves *out alone if the field is null or not there. */
static bool read_string(const char *file, const struct value *map,
			const char *key, const char **out, GError **error)
{
	const struct value *value = value_get(map, key);

	if (value_is_null(value))
		return true;
	if (!check_string(file, value, key, error))
		return false;
	*out = *value->text ? value->text : NULL;
	return true;
}

/* A field that a later kustomize adds here might choose another chart. */
static bool check_fields(const char *file, const struct value *map,
			 const char *const *fields, GError **error)
{
	for (unsigned i = 0; fields && i < map->keys->len; i++) {
		const struct value *key = map->keys->pdata[i];
		const struct value *item = map->items->pdata[i];
		const char *const *field = fields;

		while (*field && g_ascii_strcasecmp(*field, key->text) != 0)
			field++;
		if (!*field)
			return fail(error, CHARTFS_ERROR_INVALID,
				    "%s:%u: unknown field \"%.80s\"", file,
				    item->line, key->text);
	}
	return true;
}

/* Sets the fields that map has, and leaves the others. */
static bool read_chart(const char *file, const struct value *map,
		       const struct form *form, struct kustomize_chart *chart,
		       GError **error)
{
	chart->line = map->line;
	if (value_is_null(map))
		return true;
	return value_expect(map, VALUE_MAP, file, "a chart", error) &&
	       check_fields(file, map, form->fields, error) &&
	       read_string(file, map, form->name, &chart->name, error) &&
	       read_string(file, map, form->version, &chart->version, error) &&
	       read_string(file, map, form->repository, &chart->repository,
			   error) &&
	       (!form->home ||
		read_string(file, map, form->home, &chart->home, error)) &&
	       value_read_bool(map, "devel", file, &chart->devel, error);
}

static bool check_name(const char *file, const struct kustomize_chart *chart,
		       const struct form *form, GError **error)
{
	return chart->name ||
	       fail(error, CHARTFS_ERROR_INVALID, "%s:%u: a chart has no %s",
		    file, chart->line, form->name);
}

/*
 * A file may spell key in several ways. Go decodes each list over the entries
 * that it has, by position. The last list gives the length, and only an empty
 * one makes Go forget the entries beyond its end.
 */
static bool read_charts(const char *file, const struct value *root,
			const char *key, const struct form *form,
			GPtrArray *charts, GError **error)
{
	g_autoptr(GPtrArray) lists = value_get_all(root, key);
	unsigned first = charts->len;
	unsigned count = 0;

	for (unsigned i = 0; i < lists->len; i++) {
		const struct value *list = lists->pdata[i];
		if (!value_is_null(list) &&
		    !value_expect(list, VALUE_LIST, file, key, error))
			return false;

		count = list->items ? list->items->len : 0;
		if (count == 0)
			g_ptr_array_set_size(charts, (int)first);
		for (unsigned k = 0; k < count; k++) {
			if (first + k == charts->len)
				g_ptr_array_add(
					charts,
					g_new0(struct kustomize_chart, 1));
			if (!read_chart(file, list->items->pdata[k], form,
					charts->pdata[first + k], error))
				return false;
		}
	}

	g_ptr_array_set_size(charts, (int)(first + count));
	for (unsigned i = first; i < charts->len; i++)
		if (!check_name(file, charts->pdata[i], form, error))
			return false;
	return true;
}

/*
 * All the charts share one chartHome. It comes from helmGlobals if that is
 * present, even empty, and else from the last chart in the old form to set it.
 */
static bool assign_home(const char *file, const struct value *root,
			GPtrArray *charts, GError **error)
{
	g_autoptr(GPtrArray) maps = value_get_all(root, "helmGlobals");
	const struct value *globals = NULL;
	const char *home = NULL;

	for (unsigned i = 0; i < maps->len; i++) {
		globals = maps->pdata[i];
		if (value_is_null(globals))
			home = NULL;
		else if (!value_expect(globals, VALUE_MAP, file, "helmGlobals",
				       error) ||
			 !check_fields(file, globals,
				       WORDS("chartHome", "configHome"),
				       error) ||
			 !read_string(file, globals, "chartHome", &home, error))
			return false;
	}

	for (unsigned i = charts->len; value_is_null(globals) && !home && i--;)
		home = ((struct kustomize_chart *)charts->pdata[i])->home;
	for (unsigned i = 0; i < charts->len; i++)
		((struct kustomize_chart *)charts->pdata[i])->home =
			home ?: DEFAULT_HOME;
	return true;
}

static bool read_paths(const char *file, const struct value *root,
		       const char *key, GPtrArray *entries, GError **error)
{
	const GPtrArray *items;

	if (!value_read_list(root, key, file, &items, error))
		return false;
	for (unsigned i = 0; i < items->len; i++) {
		const struct value *item = items->pdata[i];

		if (value_is_null(item))
			continue;
		if (!check_string(file, item, "a path", error))
			return false;
		g_ptr_array_add(entries, items->pdata[i]);
	}
	return true;
}

static bool check_kind(const char *file, const struct value *root,
		       GError **error)
{
	const struct value *kind = value_get(root, "kind");

	if (!kind || !kind->text ||
	    g_strv_contains(WORDS("", "Kustomization", "Component"),
			    kind->text))
		return true;
	return fail(error, CHARTFS_ERROR_INVALID,
		    "%s:%u: kind must be Kustomization or Component", file,
		    kind->line);
}

static bool read_root(const char *file, const struct value *root,
		      struct kustomization *out, GError **error)
{
	if (value_is_null(root))
		return fail(error, CHARTFS_ERROR_INVALID,
			    "%s:1: the file is empty", file);

	for (const char *const *key = rewriting_fields;
	     *key && !out->rewriting_field; key++)
		if (!value_is_empty(value_get(root, *key)))
			out->rewriting_field = *key;

	return value_expect(root, VALUE_MAP, file, "a kustomization", error) &&
	       check_kind(file, root, error) &&
	       read_charts(file, root, "helmCharts", &chart_form, out->charts,
			   error) &&
	       read_charts(file, root, "helmChartInflationGenerator", &old_form,
			   out->charts, error) &&
	       assign_home(file, root, out->charts, error) &&
	       read_paths(file, root, "resources", out->resources, error) &&
	       read_paths(file, root, "bases", out->resources, error) &&
	       read_paths(file, root, "components", out->components, error) &&
	       read_paths(file, root, "generators", out->generators, error);
}

/* Takes tree. */
static struct kustomization *kustomization_new(struct yaml_tree *tree)
{
	struct kustomization *result = g_new0(struct kustomization, 1);

	result->tree = tree;
	result->charts = g_ptr_array_new_with_free_func(g_free);
	result->resources = g_ptr_array_new();
	result->components = g_ptr_array_new();
	result->generators = g_ptr_array_new();
	return result;
}

struct kustomization *kustomization_parse(const char *name, GBytes *bytes,
					  const struct limits *limits,
					  GError **error)
{
	g_autoptr(kustomization_t) result =
		kustomization_new(yaml_tree_parse(name, bytes, limits, error));

	if (!result->tree ||
	    !read_root(name, result->tree->root, result, error))
		return NULL;
	return g_steal_pointer(&result);
}

void kustomization_free(struct kustomization *kustomization)
{
	if (!kustomization)
		return;
	yaml_tree_free(kustomization->tree);
	g_ptr_array_unref(kustomization->charts);
	g_ptr_array_unref(kustomization->resources);
	g_ptr_array_unref(kustomization->components);
	g_ptr_array_unref(kustomization->generators);
	g_free(kustomization);
}

/* NOLINTNEXTLINE(misc-no-recursion): yaml-depth bounds it */
static bool read_configs(const char *file, const struct value *value,
			 GPtrArray *charts, GError **error)
{
	if (value_is_null(value))
		return true;
	if (value->kind == VALUE_LIST) {
		for (unsigned i = 0; i < value->items->len; i++)
			if (!read_configs(file, value->items->pdata[i], charts,
					  error))
				return false;
		return true;
	}
	if (!value_expect(value, VALUE_MAP, file, "a generator", error))
		return false;

	const char *kind = value_get_text(value, "kind") ?: "";
	if (g_str_has_suffix(kind, "List"))
		return read_configs(file, value_get(value, "items"), charts,
				    error);
	if (strcmp(kind, "HelmChartInflationGenerator") != 0 ||
	    g_strcmp0(value_get_text(value, "apiVersion"), "builtin") != 0)
		return true;

	struct kustomize_chart *chart = g_new0(struct kustomize_chart, 1);
	g_ptr_array_add(charts, chart);
	if (!read_chart(file, value, &generator_form, chart, error))
		return false;
	chart->home = chart->home ?: DEFAULT_HOME;
	chart->from_generator = true;
	return check_name(file, chart, &generator_form, error);
}

struct kustomization *
kustomization_parse_generators(const char *name, GBytes *bytes,
			       const struct limits *limits, GError **error)
{
	g_autoptr(kustomization_t) result = kustomization_new(
		yaml_tree_parse_stream(name, bytes, limits, error));

	if (!result->tree ||
	    !read_configs(name, result->tree->root, result->charts, error))
		return NULL;
	return g_steal_pointer(&result);
}

bool kustomization_is_inline(const char *text, const struct limits *limits)
{
	if (strchr(text, '\n'))
		return true;

	g_autoptr(GBytes) bytes = g_bytes_new_static(text, strlen(text));
	g_autoptr(yaml_tree_t) tree = yaml_tree_parse("", bytes, limits, NULL);
	return tree && value_get(tree->root, "kind");
}
