#include "cli/manifest/report.h"

#include "base/json.h"
#include "base/log.h"
#include "base/path.h"
#include "cli/common/health_report.h"
#include "cli/common/table.h"

#include <stdio.h>

static char *file_of(const struct chart_state *state)
{
	const struct scanned_dir *dir = state->dir;

	return g_build_filename(
		dir->tree->path,
		state->decl ? state->decl->file : dir->plan->directory, NULL);
}

static char *digest_of_chart(const struct chart *chart)
{
	return chart ? digest_reference(&chart->digest) : NULL;
}

/* The version that a lock file has chosen, or NULL. */
static const char *locked_version(const struct chart_state *state)
{
	const struct chart_decl *decl = state->decl;

	return state->dir->plan->locked && decl && decl->request
		       ? decl->request->version
		       : NULL;
}

static void print_field(const char *label, const char *value)
{
	g_autofree char *shown = value ? log_printable(value) : NULL;

	if (shown)
		printf("  %-11s %s\n", label, shown);
}

static void print_state(const struct chart_state *state, const char *here)
{
	const struct chart_decl *decl = state->decl;
	g_autofree char *file = file_of(state);
	g_autofree char *near = path_in_tree(here, "", file);
	const char *place = near && *near ? near : file;
	g_autofree char *heading =
		decl ? g_strdup_printf("%s:%u: %s", place, decl->line,
				       decl->name)
		     : g_strdup(place);
	g_autofree char *shown = log_printable(heading);
	g_autofree char *digest = digest_of_chart(state->chart);
	g_autofree char *status = g_strdup(chart_status_name(state->status));

	puts(shown);
	print_field("repository", decl ? decl->repository : NULL);
	print_field("version", decl ? decl->version : NULL);
	print_field("locked", locked_version(state));
	print_field("resolved", state->chart ? state->chart->selected : NULL);
	print_field("digest", digest);
	print_field("state", g_strdelimit(status, "_", ' '));
	print_field("served at", state->path);
	print_field("not served", state->reason);
	for (unsigned i = 0; i < state->health->len; i++) {
		g_autofree char *health =
			health_report_describe(state->health->pdata[i]);

		print_field("origin", health);
	}
}

void report_text(const struct chart_states *states)
{
	g_autofree char *here = g_get_current_dir();

	for (unsigned i = 0; i < states->list->len; i++) {
		if (i > 0)
			putchar('\n');
		print_state(states->list->pdata[i], here);
	}
	if (states->list->len == 0)
		puts("No manifest there declares a chart.");
}

static json_t *describe(const struct chart_state *state)
{
	static const struct chart_decl nothing;
	const struct chart_decl *decl = state->decl ?: &nothing;
	g_autofree char *file = file_of(state);
	g_autofree char *digest = digest_of_chart(state->chart);
	const char *const fields[][2] = {
		{ "file", file },
		{ "kind", manifest_kinds[state->dir->plan->kind].name },
		{ "name", decl->name },
		{ "repository", decl->repository },
		{ "version", decl->version },
		{ "locked", locked_version(state) },
		{ "resolved", state->chart ? state->chart->selected : NULL },
		{ "digest", digest },
		{ "state", chart_status_name(state->status) },
		{ "path", state->path },
		{ "reason", state->reason },
	};
	json_t *object = json_pack(
		"{so sb so}", "line",
		decl->line ? json_integer(decl->line) : json_null(), "fault",
		state->is_fault, "health", health_report_json(state->health));

	for (size_t i = 0; i < G_N_ELEMENTS(fields); i++)
		json_object_set_new(object, fields[i][0],
				    json_from_text(fields[i][1]));
	return object;
}

void report_json(const struct chart_states *states)
{
	json_t *charts = json_array();
	json_auto_t *report = json_pack("{so}", "charts", charts);

	for (unsigned i = 0; i < states->list->len; i++)
		json_array_append_new(charts, describe(states->list->pdata[i]));
	table_print_json_new(json_incref(report));
}
