/* Plans the charts of Argo CD's Applications and ApplicationSets. */
#include "fetch/worker/plan/planner.h"

#include "base/config.h"
#include "fetch/worker/plan/resources.h"

#include <string.h>

/* An entry of "sources", or the one "source". */
struct source {
	struct field url;
	struct field chart;
	struct field revision;
	bool has_path; /* or a ref, as a source in git has */
};

static struct source read_source(const struct document *document,
				 const struct value *map)
{
	return (struct source){
		.url = document_field(document, map, "repoURL"),
		.chart = document_field(document, map, "chart"),
		.revision = document_field(document, map, "targetRevision"),
		.has_path = value_get_text(map, "path") ||
			    value_get_text(map, "ref"),
	};
}

static bool is_artifact(const struct source *source)
{
	return g_str_has_prefix(source->url.text ?: "", "oci://");
}

/* Argo CD takes any other source for a git repository. */
static bool may_be_chart(const struct source *source)
{
	return is_artifact(source) || source->chart.text ||
	       (source->chart.is_templated && !source->has_path);
}

/* The URL names the artifact itself, and "chart" is ignored. */
static void add_artifact(struct plan *plan, struct field place,
			 const struct source *source)
{
	const char *revision = source->revision.text;
	bool is_tag = declare_is_plain_tag(revision);
	g_autofree char *url = g_strjoin(":", source->url.text,
					 is_tag ? revision : NULL, NULL);

	plan_add_request(plan, place.file, place.line, url, NULL,
			 is_tag ? NULL : revision)
		->any_artifact = true;
}

/* A URL without a scheme is a registry's. */
static void add_chart(struct plan *plan, struct field place,
		      const struct source *source)
{
	const char *text = source->url.text;
	g_autofree char *url =
		g_strconcat(strstr(text, "://") ? "" : "oci://", text, NULL);

	plan_add_request(plan, place.file, place.line, url, source->chart.text,
			 source->revision.text);
}

static void add_source(struct plan *plan, struct field place,
		       const struct source *source)
{
	const char *name = source->chart.text ?: source->url.text;

	if (!may_be_chart(source) ||
	    declare_if_templated(plan, name, source->url) ||
	    (!is_artifact(source) &&
	     declare_if_templated(plan, name, source->chart)) ||
	    declare_if_templated(plan, name, source->revision))
		return;
	if (!source->url.text)
		declare_skipped(plan, place.file, place.line, name,
				"the source has no repoURL");
	else if (is_artifact(source))
		add_artifact(plan, place, source);
	else
		add_chart(plan, place, source);
}

/* A source that is no more than a patch takes the rest from base. */
static void complete_source(struct source *source,
			    const struct document *document,
			    const struct value *base)
{
	struct source whole = read_source(document, base);

	if (!field_is_set(source->url))
		source->url = whole.url;
	if (!field_is_set(source->chart))
		source->chart = whole.chart;
	if (!field_is_set(source->revision))
		source->revision = whole.revision;
	source->has_path |= whole.has_path;
}

static bool names_any_part(const struct source *source)
{
	return source->url.text || source->chart.text || source->revision.text;
}

/* The place of a source's map, as a field. */
static struct field place_of(const struct resource *resource,
			     const struct value *map)
{
	return (struct field){ resource->document->file, .line = map->line };
}

static void add_single_source(struct plan *plan,
			      const struct resources *resources,
			      const struct resource *application,
			      const char *path)
{
	struct field field = resource_field(application, path);
	if (declare_if_templated(plan, application->name, field) ||
	    !field.value)
		return;

	struct source source = read_source(application->document, field.value);
	if (!field_is_set(source.url) && names_any_part(&source)) {
		g_autofree char *url = g_strconcat(path, ".repoURL", NULL);
		const struct resource *base =
			resources_find_patched(resources, application, url);

		if (base)
			complete_source(&source, base->document,
					resource_field(base, path).value);
	}
	add_source(plan, field, &source);
}

/* "source" is ignored if "sources" has any. */
static void add_sources(struct plan *plan, const struct resources *resources,
			const struct resource *application, const char *spec)
{
	g_autofree char *single = g_strconcat(spec, ".source", NULL);
	g_autofree char *several = g_strconcat(spec, ".sources", NULL);
	struct field list = resource_field(application, several);

	if (value_is_empty(list.value)) {
		add_single_source(plan, resources, application, single);
		return;
	}
	declare_if_templated(plan, application->name, list);
	for (unsigned i = 0;
	     list.value->kind == VALUE_LIST && i < list.value->items->len;
	     i++) {
		const struct value *map = list.value->items->pdata[i];
		struct source source = read_source(application->document, map);

		if (map->text && template_is_in(map->text))
			source.url = source.chart =
				(struct field){ list.file, "the source",
						map->line, map,
						.is_templated = true };
		add_source(plan, place_of(application, map), &source);
	}
}

/*
 * A generator's own template is merged over the set's. Matrix and merge
 * generators nest others.
 */
/* NOLINTNEXTLINE(misc-no-recursion): yaml-depth bounds it */
static void add_generators(struct plan *plan, const struct resource *set,
			   const struct value *parent)
{
	const GPtrArray *generators = value_get_items(parent, "generators");
	const struct value *base =
		resource_field(set, "spec.template.spec.source").value;

	for (unsigned i = 0; i < generators->len; i++) {
		const struct value *entry = generators->pdata[i];

		for (unsigned k = 0; entry->keys && k < entry->keys->len; k++) {
			const struct value *generator = entry->items->pdata[k];
			struct field own =
				document_field(set->document, generator,
					       "template.spec.source");
			struct source source =
				read_source(set->document, own.value);

			if (names_any_part(&source)) {
				complete_source(&source, set->document, base);
				add_source(plan, own, &source);
			}
			add_generators(plan, set, generator);
		}
	}
}

static void add_set(struct plan *plan, const struct resources *resources,
		    const struct resource *set)
{
	struct field patch = resource_field(set, "spec.templatePatch");

	add_sources(plan, resources, set, "spec.template.spec");
	add_generators(plan, set, value_get(set->root, "spec"));
	if (patch.text && (strstr(patch.text, "chart") ||
			   strstr(patch.text, "targetRevision")))
		declare_skipped(plan, patch.file, patch.line, set->name,
				"templatePatch may choose another chart");
}

bool plan_argocd(struct plan *plan, struct snapshot *snapshot,
		 const struct job *job, G_GNUC_UNUSED GError **error)
{
	g_autoptr(resources_t) resources = resources_read(
		plan, snapshot, &job->config->limits, "argoproj.io/",
		WORDS("Application", "ApplicationSet"));

	for (unsigned i = 0; i < resources->list->len; i++) {
		const struct resource *resource = resources->list->pdata[i];

		if (g_str_equal(resource->kind, "Application"))
			add_sources(plan, resources, resource, "spec");
		else if (g_str_equal(resource->kind, "ApplicationSet"))
			add_set(plan, resources, resource);
	}
	declare_sort(plan);
	return true;
}
