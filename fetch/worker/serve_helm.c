/* Answers the stand-in's calls: Helm's repositories, and a new lock file. */
#include "fetch/worker/serve.h"

#include "base/config.h"
#include "base/error.h"
#include "fetch/worker/auth/credentials.h"
#include "fetch/worker/formats/yaml_field.h"
#include "fetch/worker/plan/helm.h"

#include <string.h>

GVariant *serve_helm_repositories(const struct job *job,
				  G_GNUC_UNUSED GVariant *arguments,
				  G_GNUC_UNUSED int *fd,
				  G_GNUC_UNUSED GError **error)
{
	g_auto(GStrv) list = credentials_repositories(job);
	GVariantBuilder pairs;
	g_variant_builder_init(&pairs, G_VARIANT_TYPE("a(ayay)"));
	for (char **pair = list; *pair; pair += 2)
		g_variant_builder_add(&pairs, "(^ay^ay)", pair[0], pair[1]);
	return g_variant_builder_end(&pairs);
}

/* Whether a lock file, which may be NULL, has this digest. */
static bool has_digest(const struct job *job, GBytes *file, const char *digest)
{
	g_autoptr(chart_lock_t) lock =
		file ? chart_lock_parse("", file, &job->config->limits, NULL)
		     : NULL;

	return lock && g_strcmp0(lock->digest, digest) == 0;
}

/* Returns "" if the old lock is to stay. */
static char *format_lock(const struct job *job, struct chart_yaml *chart,
			 GBytes *old_lock, char **versions, GError **error)
{
	unsigned count = chart->dependencies->len;
	if (g_strv_length(versions) != count)
		return fail_null(error, CHARTFS_ERROR_INVALID,
				 "%s has changed meanwhile", chart->file);
	if (!plan_helm_resolve_names(job, chart, NULL, error))
		return NULL;

	g_autoptr(GString) out = g_string_new("dependencies:\n");
	g_autoptr(GPtrArray) locked = g_ptr_array_new_with_free_func(g_free);
	for (unsigned i = 0; i < count; i++) {
		const struct dependency *declared =
			chart->dependencies->pdata[i];
		struct dependency entry = { .name = declared->name,
					    .repository = declared->repository,
					    .version = versions[i] };

		g_ptr_array_add(locked, g_memdup2(&entry, sizeof(entry)));
		if (!yaml_field_append(out, "- name: ", entry.name, error) ||
		    !yaml_field_append(out, "  repository: ", entry.repository,
				       error) ||
		    !yaml_field_append(out, "  version: ", entry.version,
				       error))
			return NULL;
	}

	const struct chart_lock lock = { .dependencies = locked };
	g_autofree char *digest = chart_lock_digest(chart, &lock);
	if (has_digest(job, old_lock, digest))
		return g_strdup("");

	g_autoptr(GDateTime) now = g_date_time_new_now_utc();
	g_autofree char *generated = g_date_time_format_iso8601(now);
	return g_strdup_printf("%sdigest: %s\ngenerated: \"%s\"\n", out->str,
			       digest, generated);
}

GVariant *serve_helm_lock(const struct job *job, GVariant *arguments,
			  G_GNUC_UNUSED int *fd, GError **error)
{
	g_autoptr(GVariant) chart_yaml = NULL;
	g_autoptr(GVariant) requirements = NULL;
	g_autoptr(GVariant) lock = NULL;
	g_auto(GStrv) versions = NULL;
	g_autofree char *project = NULL;
	g_variant_get(arguments, LOCK_CALL_FORMAT, &chart_yaml, &requirements,
		      &lock, &versions, &project);

	struct job own = *job;
	own.project = project;

	g_autoptr(GBytes) bytes = g_variant_get_data_as_bytes(chart_yaml);
	g_autoptr(GBytes) more =
		requirements ? g_variant_get_data_as_bytes(requirements) : NULL;
	g_autoptr(GBytes) old_lock =
		lock ? g_variant_get_data_as_bytes(lock) : NULL;
	g_autoptr(chart_yaml_t) chart =
		chart_yaml_load("", bytes, more, &job->config->limits, error);
	g_autofree char *text =
		chart ? format_lock(&own, chart, old_lock, versions, error)
		      : NULL;
	if (!text)
		return NULL;
	return g_variant_new("(b^ay)", strcmp(chart->api_version, "v1") == 0,
			     text);
}
