#include "cli/manifest/report.h"

#include "base/json.h"
#include "base/log.h"
#include "cli/common/table.h"

#include <stdio.h>

static char *file_of(const struct verdict *verdict)
{
	const struct site *site = verdict->site;

	return g_build_filename(site->tree->path,
				verdict->claim ? verdict->claim->file
					       : site->plan->directory,
				NULL);
}

static char *digest_of_chart(const struct chart *chart)
{
	return chart ? digest_reference(&chart->digest) : NULL;
}

/* The version that a lock file has chosen, or NULL. */
static const char *locked_version(const struct verdict *verdict)
{
	const struct claim *claim = verdict->claim;

	return verdict->site->plan->locked && claim && claim->request
		       ? claim->request->version
		       : NULL;
}

static void print_field(const char *label, const char *value)
{
	g_autofree char *shown = value ? log_printable(value) : NULL;

	if (shown)
		printf("  %-11s %s\n", label, shown);
}

static void print_verdict(const struct verdict *verdict, const char *here)
{
	const struct claim *claim = verdict->claim;
	g_autofree char *file = file_of(verdict);
	g_autofree char *near = worktree_join(here, "", file);
	g_autofree char *place =
		near && *near ? g_strdup(near) : g_strdup(file);
	g_autofree char *heading =
		claim ? g_strdup_printf("%s:%u: %s", place, claim->line,
					claim->name)
		      : g_strdup(place);
	g_autofree char *shown = log_printable(heading);
	g_autofree char *digest = digest_of_chart(verdict->chart);
	g_autofree char *state = g_strdup(standing_name(verdict->standing));

	puts(shown);
	print_field("repository", claim ? claim->repository : NULL);
	print_field("version", claim ? claim->version : NULL);
	print_field("locked", locked_version(verdict));
	print_field("resolved",
		    verdict->chart ? verdict->chart->selected : NULL);
	print_field("digest", digest);
	print_field("state", g_strdelimit(state, "_", ' '));
	print_field("served at", verdict->path);
	print_field("not served", verdict->reason);
}

void report_text(const struct verdicts *verdicts)
{
	g_autofree char *here = g_get_current_dir();

	for (unsigned i = 0; i < verdicts->list->len; i++) {
		if (i > 0)
			putchar('\n');
		print_verdict(verdicts->list->pdata[i], here);
	}
	if (verdicts->list->len == 0)
		puts("No manifest there declares a chart.");
}

static json_t *describe(const struct verdict *verdict)
{
	static const struct claim nothing;
	const struct claim *claim = verdict->claim ?: &nothing;
	g_autofree char *file = file_of(verdict);
	g_autofree char *digest = digest_of_chart(verdict->chart);
	const char *const fields[][2] = {
		{ "file", file },
		{ "kind", verdict->site->plan->kind == PLAN_HELM
				  ? "helm"
				  : "kustomize" },
		{ "name", claim->name },
		{ "repository", claim->repository },
		{ "version", claim->version },
		{ "locked", locked_version(verdict) },
		{ "resolved",
		  verdict->chart ? verdict->chart->selected : NULL },
		{ "digest", digest },
		{ "state", standing_name(verdict->standing) },
		{ "path", verdict->path },
		{ "reason", verdict->reason },
	};
	json_t *object =
		json_pack("{sosb}", "line",
			  claim->line ? json_integer(claim->line) : json_null(),
			  "fault", verdict->is_fault);

	for (size_t i = 0; i < G_N_ELEMENTS(fields); i++)
		json_object_set_new(object, fields[i][0],
				    json_from_text(fields[i][1]));
	return object;
}

void report_json(const struct verdicts *verdicts)
{
	json_t *charts = json_array();
	json_auto_t *report = json_pack("{so}", "charts", charts);

	for (unsigned i = 0; i < verdicts->list->len; i++)
		json_array_append_new(charts,
				      describe(verdicts->list->pdata[i]));
	table_print_json(report);
}
