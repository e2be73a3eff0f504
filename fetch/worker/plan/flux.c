/* Plans the charts of Flux's HelmReleases, from the sources that they name. */
#include "fetch/worker/plan/planner.h"

#include "base/config.h"
#include "base/path.h"
#include "fetch/worker/plan/resources.h"

#include <string.h>

/* A tree with many clusters may define one source once for each. */
#define MAX_CANDIDATES 64

struct planning {
	struct plan *plan;
	struct snapshot *snapshot;
	const struct resources *resources;
};

/* The fields that name a source. */
struct source_ref {
	struct field kind;
	struct field name;
	struct field namespace;
};

/* The "chart.spec" of a HelmRelease, or the "spec" of a HelmChart. */
struct chart_spec {
	const struct resource *owner;
	const char *namespace; /* the owner's */
	struct field place;    /* what the chart is reported at */
	struct field chart;
	struct field version;
	struct source_ref source;
};

static const struct resource *item(const GPtrArray *resources, unsigned i)
{
	return resources->pdata[i];
}

/* Skips the chart called name, and returns none, if no source can be chosen. */
static GPtrArray *find_sources(const struct planning *planning,
			       const struct chart_spec *spec, const char *name)
{
	const struct source_ref *ref = &spec->source;
	struct plan *plan = planning->plan;
	if (declare_if_templated(plan, name, ref->kind) ||
	    declare_if_templated(plan, name, ref->name))
		return g_ptr_array_new();

	const char *kind = ref->kind.text ?: "HelmRepository";
	const char *namespace = ref->namespace.is_templated ? NULL : ref->namespace.text ?: spec->namespace;
	GPtrArray *found = resources_find(
		planning->resources, spec->owner, kind, ref->name.text,
		namespace,
		g_str_equal(kind, "HelmChart") ? "spec.chart" : "spec.url");

	if (found->len == 0 || found->len > MAX_CANDIDATES) {
		declare_skipped(plan, spec->place.file, spec->place.line, name,
				"%s the %s %s%s%s",
				found->len ? "too many files define"
					   : "no file defines",
				kind, namespace ?: "", namespace ? "/" : "",
				ref->name.text ?: "\"\"");
		g_ptr_array_set_size(found, 0);
	}
	return found;
}

/* Drops the last declaration if its place already has that chart. */
static void drop_if_repeated(struct plan *plan)
{
	GPtrArray *decls = plan->decls;
	const struct chart_decl *last = decls->pdata[decls->len - 1];

	for (unsigned i = decls->len - 1; i-- > 0;) {
		const struct chart_decl *other = decls->pdata[i];

		if (other->line != last->line ||
		    !g_str_equal(other->file, last->file))
			return;
		if (chart_decl_equivalent(other, last) &&
		    g_strcmp0(other->version, last->version) == 0) {
			g_ptr_array_remove_index(decls, decls->len - 1);
			return;
		}
	}
}

/* The URL of a HelmRepository of type oci starts with oci:// too. */
static void add_from_repository(struct plan *plan,
				const struct chart_spec *spec,
				const struct resource *repository)
{
	struct field url = resource_field(repository, "spec.url");
	const char *name = spec->chart.text;

	if (!declare_if_templated(plan, name, url) &&
	    !declare_if_templated(plan, name, spec->version))
		plan_add_request(plan, spec->place.file, spec->place.line,
				 url.text, name, spec->version.text);
	drop_if_repeated(plan);
}

/* The first of the paths, in Flux's order of precedence, that is set. */
static struct field choose_ref(const struct resource *patch,
			       const struct resource *base,
			       const char *const *paths)
{
	struct field field = { 0 };

	for (; *paths && !field_is_set(field); paths++)
		field = resource_patched_field(patch, base, *paths);
	return field;
}

/* The chart is a path, and its version is whatever the commit has. */
static void add_from_git(struct plan *plan, const struct chart_spec *spec,
			 const struct resource *repository)
{
	struct field url = resource_field(repository, "spec.url");
	struct field ref = choose_ref(repository, NULL,
				      WORDS("spec.ref.commit", "spec.ref.name",
					    "spec.ref.semver", "spec.ref.tag",
					    "spec.ref.branch"));
	const char *name = spec->chart.text;

	if (declare_if_templated(plan, name, url) ||
	    declare_if_templated(plan, name, ref))
		return;
	if (g_str_has_suffix(ref.key, "semver")) {
		declare_skipped(plan, ref.file, ref.line, name,
				"a range of git tags is not resolved");
		return;
	}

	struct remote_base *base =
		remote_base_new(url.text, ref.text ?: "master", name);
	base->submodules = value_is_true(
		resource_field(repository, "spec.recurseSubmodules").value);
	plan_add_remote_base(plan, spec->place.file, spec->place.line, base);
}

/* Most GitRepositories are the very repository that holds the HelmRelease. */
static bool add_if_local(const struct planning *planning,
			 const struct chart_spec *spec)
{
	g_autofree char *directory = path_join("", spec->chart.text);
	g_autofree char *file =
		directory ? path_child(directory, "Chart.yaml") : NULL;

	return file &&
	       snapshot_ask(planning->snapshot, ASK_TYPE, file)->type ==
		       FILE_REGULAR &&
	       declare_local(planning->plan, planning->snapshot, spec->chart,
			     directory);
}

static void add_chart(const struct planning *planning,
		      const struct chart_spec *spec)
{
	struct plan *plan = planning->plan;
	const char *name = spec->chart.text ?: spec->owner->name;
	const char *kind = spec->source.kind.text ?: "";
	bool is_git = g_str_equal(kind, "GitRepository");

	if (declare_if_templated(plan, name, spec->chart))
		return;
	if (!spec->chart.text || g_str_equal(kind, "Bucket")) {
		declare_skipped(
			plan, spec->place.file, spec->place.line, name, "%s",
			spec->chart.text
				? "a Bucket is not cached"
				: "it names no chart, and patches no HelmRelease that does");
		return;
	}
	if (is_git && add_if_local(planning, spec))
		return;

	g_autoptr(GPtrArray) sources = find_sources(planning, spec, name);
	for (unsigned i = 0; i < sources->len; i++)
		(is_git ? add_from_git : add_from_repository)(plan, spec,
							      item(sources, i));
}

/* patch is the repository itself, or a patch that changes its ref. */
static void add_artifact(struct plan *plan, struct field place,
			 const struct resource *patch,
			 const struct resource *repository)
{
	struct field url = resource_field(repository, "spec.url");
	struct field ref = choose_ref(
		patch, repository,
		WORDS("spec.ref.digest", "spec.ref.semver", "spec.ref.tag"));
	struct field filter = resource_patched_field(patch, repository,
						     "spec.ref.semverFilter");
	const char *name = repository->name;
	bool is_tag = g_str_has_suffix(ref.key, "tag");

	if (declare_if_templated(plan, name, url) ||
	    declare_if_templated(plan, name, ref))
		return;
	if (g_str_has_suffix(ref.key, "semver") && filter.text) {
		declare_skipped(plan, filter.file, filter.line, name,
				"semverFilter is not applied");
		return;
	}

	g_autofree char *tagged = g_strjoin(
		":", url.text, is_tag ? ref.text ?: "latest" : NULL, NULL);
	plan_add_request(plan, place.file, place.line, tagged, NULL,
			 is_tag ? NULL : ref.text);
	drop_if_repeated(plan);
}

static void add_artifacts(const struct planning *planning, struct field place,
			  const struct resource *repository)
{
	const GPtrArray *namesakes = resources_named(
		planning->resources, repository->kind, repository->name);

	add_artifact(planning->plan, place, repository, repository);
	for (unsigned i = 0; i < namesakes->len; i++) {
		const struct resource *patch = item(namesakes, i);
		const struct value *spec = value_get(patch->root, "spec");

		if (!value_get(spec, "url") && value_get(spec, "ref") &&
		    resources_find_patched(planning->resources, patch,
					   "spec.url") == repository)
			add_artifact(planning->plan, place, patch, repository);
	}
}

/* A HelmChart's source is in the same namespace. */
static void add_helm_chart(const struct planning *planning, struct field place,
			   const struct resource *chart)
{
	const struct chart_spec spec = {
		.owner = chart,
		.namespace = chart->namespace,
		.place = place,
		.chart = resource_field(chart, "spec.chart"),
		.version = resource_field(chart, "spec.version"),
		.source.kind = resource_field(chart, "spec.sourceRef.kind"),
		.source.name = resource_field(chart, "spec.sourceRef.name"),
	};

	add_chart(planning, &spec);
}

static void add_chart_ref(const struct planning *planning,
			  const struct resource *release, struct field place)
{
	const struct resource *base = resources_find_patched(
		planning->resources, release, "spec.chartRef.kind");
	const struct chart_spec spec = {
		.owner = release,
		.namespace = release->namespace,
		.place = place,
		.source.kind = resource_patched_field(release, base,
						      "spec.chartRef.kind"),
		.source.name = resource_field(release, "spec.chartRef.name"),
		.source.namespace =
			resource_field(release, "spec.chartRef.namespace"),
	};
	const char *kind = spec.source.kind.text ?: "";

	if (declare_if_templated(planning->plan, release->name,
				 spec.source.kind))
		return;
	if (!g_strv_contains(WORDS("OCIRepository", "HelmChart"), kind)) {
		declare_skipped(
			planning->plan, place.file, place.line, release->name,
			"a chartRef of kind \"%.80s\" is not cached", kind);
		return;
	}

	g_autoptr(GPtrArray) sources =
		find_sources(planning, &spec, release->name);
	for (unsigned i = 0; i < sources->len; i++)
		(g_str_equal(kind, "HelmChart")
			 ? add_helm_chart
			 : add_artifacts)(planning, place, item(sources, i));
}

/* A release that lacks its chart or its source is a patch of another. */
static void add_chart_template(const struct planning *planning,
			       const struct resource *release,
			       struct field place)
{
	const char *chart = "spec.chart.spec.chart";
	const char *source = "spec.chart.spec.sourceRef.name";
	bool has_chart = field_is_set(resource_field(release, chart));
	bool has_source = field_is_set(resource_field(release, source));
	if (!has_chart && !has_source &&
	    !field_is_set(resource_field(release, "spec.chart.spec.version")))
		return;

	const struct resource *base =
		has_chart && has_source
			? NULL
			: resources_find_patched(planning->resources, release,
						 has_chart ? source : chart);
	const struct chart_spec spec = {
		.owner = release,
		.namespace = release->namespace
				     ?: base ? base->namespace
					     : NULL,
		.place = place,
		.chart = resource_patched_field(release, base, chart),
		.version = resource_patched_field(release, base,
						  "spec.chart.spec.version"),
		.source.kind = resource_patched_field(
			release, base, "spec.chart.spec.sourceRef.kind"),
		.source.name = resource_patched_field(release, base, source),
		.source.namespace = resource_patched_field(
			release, base, "spec.chart.spec.sourceRef.namespace"),
	};
	add_chart(planning, &spec);
}

static void add_release(const struct planning *planning,
			const struct resource *release)
{
	struct field reference = resource_field(release, "spec.chartRef");
	struct field template = resource_field(release, "spec.chart.spec");

	if (reference.value)
		add_chart_ref(planning, release, reference);
	if (template.value || (template.is_templated && !reference.value))
		add_chart_template(planning, release, template);
}

bool plan_flux(struct plan *plan, struct snapshot *snapshot,
	       const struct job *job, G_GNUC_UNUSED GError **error)
{
	g_autoptr(resources_t) resources =
		resources_read(plan, snapshot, &job->config->limits,
			       ".toolkit.fluxcd.io/", WORDS("HelmRelease"));
	const struct planning planning = { plan, snapshot, resources };

	for (unsigned i = 0; i < resources->list->len; i++) {
		const struct resource *resource = item(resources->list, i);

		if (resource->is_planned &&
		    g_str_equal(resource->kind, "HelmRelease"))
			add_release(&planning, resource);
	}
	declare_sort(plan);
	return true;
}
