#include "fetch/worker/plan/resources.h"

#include <limits.h>
#include <string.h>

struct reading {
	struct resources *resources;
	struct plan *plan;
	struct snapshot *snapshot;
	const struct limits *limits;
	const char *group;
	const char *const *kinds;
	GHashTable *seen; /* files, with links resolved */
	bool is_planned;
};

struct field resource_field(const struct resource *resource, const char *path)
{
	return document_field(resource->document, resource->root, path);
}

static int compare_names(const void *first, const void *second,
			 G_GNUC_UNUSED void *data)
{
	const struct resource *a = first;
	const struct resource *b = second;

	return strcmp(a->kind, b->kind) ?: g_strcmp0(a->name, b->name);
}

/* Kubernetes would refuse such a resource, so the user has made a slip. */
static void check_kind(const struct reading *reading,
		       const struct resource *resource)
{
	struct field kind = resource_field(resource, "kind");

	for (const char *const *known = reading->kinds; *known; known++)
		if (g_ascii_strcasecmp(resource->kind, *known) == 0 &&
		    !g_str_equal(resource->kind, *known))
			declare_skipped(reading->plan, kind.file, kind.line,
					resource->name,
					"the kind must be spelled %s", *known);
}

static void add_resource(const struct reading *reading,
			 const struct document *document,
			 const struct value *root)
{
	struct resources *resources = reading->resources;
	struct resource *resource = g_new(struct resource, 1);
	struct field namespace =
		document_field(document, root, "metadata.namespace");

	*resource = (struct resource){
		.document = document,
		.root = root,
		.kind = value_get_text(root, "kind") ?: "",
		.name = document_field(document, root, "metadata.name").text,
		.namespace = namespace.is_templated ? NULL : namespace.text,
		.is_planned = reading->is_planned,
	};
	g_ptr_array_add(resources->list, resource);
	if (resource->is_planned)
		check_kind(reading, resource);

	GPtrArray *namesakes = g_tree_lookup(resources->by_name, resource);
	if (!namesakes) {
		namesakes = g_ptr_array_new();
		g_tree_insert(resources->by_name, resource, namesakes);
	}
	g_ptr_array_add(namesakes, resource);
}

/* NOLINTNEXTLINE(misc-no-recursion): yaml-depth bounds it */
static void add_value(const struct reading *reading,
		      const struct document *document,
		      const struct value *value)
{
	if (g_str_has_suffix(value_get_text(value, "kind") ?: "", "List")) {
		const GPtrArray *items = value_get_items(value, "items");

		for (unsigned i = 0; i < items->len; i++)
			add_value(reading, document, items->pdata[i]);
	} else if (strstr(value_get_text(value, "apiVersion") ?: "",
			  reading->group)) {
		add_resource(reading, document, value);
	}
}

static bool seems_wanted(const struct reading *reading,
			 const struct document *document)
{
	g_autofree char *text = g_utf8_make_valid(document->text, -1);
	g_autofree char *kinds = g_strjoinv("|", (char **)reading->kinds);
	g_autofree char *pattern =
		g_strdup_printf("^kind: *[\"']?(%s)\\b", kinds);

	return g_regex_match_simple(pattern, text, G_REGEX_MULTILINE, 0);
}

static void add_file(const struct reading *reading, const char *file)
{
	const struct file_result *result =
		snapshot_ask(reading->snapshot, ASK_MANIFEST, file);

	if (result->type != FILE_REGULAR) {
		if (reading->is_planned && result->type != FILE_MISSING)
			declare_skipped(reading->plan, file, 1, NULL,
					"the file is not read: %s",
					result->problem);
		return;
	}
	if (!g_hash_table_add(reading->seen, result->path))
		return;

	GPtrArray *documents = document_read_all(
		file, result->bytes, reading->group, reading->limits);
	for (unsigned i = 0; i < documents->len; i++) {
		const struct document *document = documents->pdata[i];

		if (document->root)
			add_value(reading, document, document->root);
		else if (reading->is_planned && seems_wanted(reading, document))
			declare_unparsed(reading->plan, document);
	}
	g_ptr_array_add(reading->resources->documents, documents);
}

struct resources *resources_read(struct plan *plan, struct snapshot *snapshot,
				 const struct limits *limits, const char *group,
				 const char *const *kinds)
{
	struct resources *resources = g_new(struct resources, 1);
	g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
	struct reading reading = { resources, plan,
				   snapshot,  limits,
				   group,     kinds,
				   seen,      .is_planned = true };

	resources->list = g_ptr_array_new_with_free_func(g_free);
	resources->documents = g_ptr_array_new_with_free_func(
		(GDestroyNotify)g_ptr_array_unref);
	resources->by_name = g_tree_new_full(compare_names, NULL, NULL,
					     (GDestroyNotify)g_ptr_array_unref);
	for (char **file = plan->files; *file; file++)
		add_file(&reading, *file);
	reading.is_planned = false;
	for (char **file = plan->sources; *file; file++)
		add_file(&reading, *file);
	return resources;
}

void resources_free(struct resources *resources)
{
	g_tree_unref(resources->by_name);
	g_ptr_array_unref(resources->list);
	g_ptr_array_unref(resources->documents);
	g_free(resources);
}

const GPtrArray *resources_named(const struct resources *resources,
				 const char *kind, const char *name)
{
	static const GPtrArray none;
	const struct resource key = { .kind = kind, .name = name };

	return (name ? g_tree_lookup(resources->by_name, &key) : NULL) ?: &none;
}

/* Counts the directories that two files share, and one more for one file. */
static int nearness(const char *a, const char *b)
{
	int shared = 0;

	for (; *a && *a == *b; a++, b++)
		shared += *a == '/';
	return shared + (*a == *b);
}

/* Higher is better, and below 0 is no match. */
static int rank(const struct resource *candidate, const struct resource *from,
		const char *namespace)
{
	int near = nearness(candidate->document->file, from->document->file);

	if (!namespace || !candidate->namespace)
		return near;
	return g_str_equal(namespace, candidate->namespace) ? PATH_MAX + near
							    : -1;
}

GPtrArray *resources_find(const struct resources *resources,
			  const struct resource *from, const char *kind,
			  const char *name, const char *namespace,
			  const char *path)
{
	const GPtrArray *namesakes = resources_named(resources, kind, name);
	g_autofree int *ranks = g_new(int, namesakes->len);
	GPtrArray *found = g_ptr_array_new();

	for (unsigned i = 0; i < namesakes->len; i++)
		ranks[i] = rank(namesakes->pdata[i], from, namespace);

	/* Reading a field costs more than ranking, so the best come first. */
	for (int wanted = INT_MAX, next; wanted >= 0 && found->len == 0;
	     wanted = next) {
		next = -1;
		for (unsigned i = 0; i < namesakes->len; i++) {
			struct resource *candidate = namesakes->pdata[i];

			if (ranks[i] < wanted)
				next = MAX(next, ranks[i]);
			else if (ranks[i] == wanted &&
				 field_is_set(resource_field(candidate, path)))
				g_ptr_array_add(found, candidate);
		}
	}
	return found;
}

const struct resource *resources_find_patched(const struct resources *resources,
					      const struct resource *patch,
					      const char *path)
{
	g_autoptr(GPtrArray) found =
		resources_find(resources, patch, patch->kind, patch->name,
			       patch->namespace, path);

	return found->len ? found->pdata[0] : NULL;
}

struct field resource_patched_field(const struct resource *patch,
				    const struct resource *base,
				    const char *path)
{
	struct field own = resource_field(patch, path);

	return field_is_set(own) || !base ? own : resource_field(base, path);
}
