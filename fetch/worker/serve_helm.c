/* Answers the stand-in's calls: Helm's repositories, and a new lock file. */
#include "fetch/worker/serve.h"

#include "base/config.h"
#include "base/error.h"
#include "base/text.h"
#include "fetch/worker/auth/credentials.h"
#include "fetch/worker/formats/yaml_tree.h"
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

/* Whether YAML would read text, left bare, as anything but a string. */
static bool looks_typed(const char *text)
{
	const struct value bare = { VALUE_SCALAR, .text = (char *)text };

	return value_scalar_type(&bare) != SCALAR_STRING ||
	       g_strv_contains(WORDS("", "~", "null", "Null", "NULL"), text);
}

/* Quotes as Helm does, for the characters that names, URLs and ranges have. */
static void append_scalar(GString *out, const char *text)
{
	if (looks_typed(text)) {
		g_string_append_printf(out, "\"%s\"", text);
	} else if (strchr("!\"#%&'*,-:>?@[]`{|} ", text[0]) ||
		   g_str_has_suffix(text, ":") || g_str_has_suffix(text, " ") ||
		   strstr(text, ": ") || strstr(text, " #")) {
		g_autoptr(GString) quoted = g_string_new(text);
		g_string_replace(quoted, "'", "''", 0);
		g_string_append_printf(out, "'%s'", quoted->str);
	} else {
		g_string_append(out, text);
	}
}

static bool append_field(GString *out, const char *key, const char *value,
			 GError **error)
{
	if (value && text_has_control(value))
		return fail(error, CHARTFS_ERROR_INVALID,
			    "a dependency holds a control character");
	g_string_append(out, key);
	append_scalar(out, value ? value : "");
	g_string_append_c(out, '\n');
	return true;
}

static char *format_lock(const struct job *job, struct chart_yaml *chart,
			 char **versions, GError **error)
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
		if (!append_field(out, "- name: ", entry.name, error) ||
		    !append_field(out, "  repository: ", entry.repository,
				  error) ||
		    !append_field(out, "  version: ", entry.version, error))
			return NULL;
	}

	const struct chart_lock lock = { .dependencies = locked };
	g_autofree char *digest = chart_lock_digest(chart, &lock);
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
	g_auto(GStrv) versions = NULL;
	g_autofree char *project = NULL;
	g_variant_get(arguments, LOCK_CALL_FORMAT, &chart_yaml, &requirements,
		      &versions, &project);

	struct job own = *job;
	own.project = project;

	g_autoptr(GBytes) bytes = g_variant_get_data_as_bytes(chart_yaml);
	g_autoptr(GBytes) more =
		requirements ? g_variant_get_data_as_bytes(requirements) : NULL;
	g_autoptr(chart_yaml_t) chart =
		chart_yaml_load("", bytes, more, &job->config->limits, error);
	g_autofree char *text =
		chart ? format_lock(&own, chart, versions, error) : NULL;
	if (!text)
		return NULL;
	return g_variant_new("(b^ay)", strcmp(chart->api_version, "v1") == 0,
			     text);
}
