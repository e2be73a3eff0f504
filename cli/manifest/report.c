#include "cli/manifest/report.h"

#include "base/json.h"
#include "base/log.h"
#include "base/mountinfo.h"
#include "base/path.h"
#include "cli/common/health_report.h"
#include "cli/common/table.h"
#include "fetch/protocol/lockfile.h"

#include <stdio.h>

static char *digest_of_chart(const struct chart *chart)
{
	return chart ? digest_reference(&chart->digest) : NULL;
}

/* The chart's entry in chartfs.lock, or NULL. */
static struct lock_entry *lock_entry_of(const struct chart_state *state)
{
	const struct request *request =
		state->decl ? state->decl->request : NULL;

	return request && request->lock.entry
		       ? lock_entry_parse(request->lock.entry, NULL)
		       : NULL;
}

/* The version that entry, or else the tool's own lock, has chosen; or NULL. */
static const char *locked_version(const struct chart_state *state,
				  const struct lock_entry *entry)
{
	const struct chart_decl *decl = state->decl;

	if (entry)
		return entry->version;
	return decl && decl->request &&
			       (decl->locked || state->dir->plan->locked)
		       ? decl->request->version
		       : NULL;
}

/* The chart's version, or the remote base's commit; or NULL. */
static const char *resolved_version(const struct chart_state *state)
{
	if (state->base)
		return state->base->checkout ? state->base->checkout->commit
					     : NULL;
	return state->chart ? state->chart->selected : NULL;
}

static bool is_on_mount(const struct chart_state *state,
			const GPtrArray *mounts)
{
	const struct mount_entry *entry =
		state->file && *state->file == '/'
			? mountinfo_containing(mounts, state->file)
			: NULL;

	return entry && mount_entry_is_chartfs(entry) && !state->base &&
	       plan_layout(state->dir->plan) != LAYOUT_NONE;
}

static char *heading_of(const struct chart_state *state, const char *here)
{
	const struct chart_decl *decl = state->decl;
	if (!state->file)
		return g_strdup(decl->name);

	const char *near = path_below(here, state->file);
	const char *place = near && *near ? near : state->file;
	if (!decl)
		return g_strdup(place);
	return g_strdup_printf(
		"%s:%u:%s%s%s", place, decl->line,
		state->base && state->base->checkout ? " remote base" : "",
		*decl->name ? " " : "", decl->name);
}

static void print_field(const char *label, const char *value)
{
	g_autofree char *shown = value ? log_printable(value) : NULL;

	if (shown)
		printf("  %-11s %s\n", label, shown);
}

static void print_state(const struct chart_state *state, const char *here,
			bool is_mounted)
{
	const struct chart_decl *decl = state->decl;
	g_autofree char *heading = heading_of(state, here);
	g_autofree char *shown = log_printable(heading);
	g_autofree char *digest = digest_of_chart(state->chart);
	g_autoptr(lock_entry_t) entry = lock_entry_of(state);
	g_autofree char *status = g_strdup(chart_status_name(state->status));

	puts(shown);
	print_field("repository", decl ? decl->repository : NULL);
	print_field("version", decl ? decl->version : NULL);
	print_field("locked", locked_version(state, entry));
	print_field("locked to", entry ? entry->pin : NULL);
	print_field("resolved", resolved_version(state));
	print_field("digest", digest);
	print_field("state", g_strdelimit(status, "_", ' '));
	print_field(is_mounted ? "served at" : "path", state->path);
	print_field(is_mounted ? "not served" : "reason", state->reason);
	print_field("to fix", state->is_fault ? state->fix : NULL);
	for (unsigned i = 0; i < state->health->len; i++) {
		const struct health_record *record = state->health->pdata[i];
		g_autofree char *health = health_report_describe(record);

		/* Such a record only repeats the reason. */
		if (record->state != HEALTH_MISSING)
			print_field("origin", health);
	}
}

void report_text(const struct chart_states *states)
{
	g_autofree char *here = g_get_current_dir();
	g_autoptr(GPtrArray) mounts = mountinfo_read(NULL);

	for (unsigned i = 0; i < states->list->len; i++) {
		const struct chart_state *state = states->list->pdata[i];

		if (i > 0)
			putchar('\n');
		print_state(state, here, is_on_mount(state, mounts));
	}
}

static json_t *describe(const struct chart_state *state)
{
	static const struct chart_decl nothing;
	const struct chart_decl *decl = state->decl ?: &nothing;
	g_autofree char *digest = digest_of_chart(state->chart);
	g_autoptr(lock_entry_t) entry = lock_entry_of(state);
	const char *const fields[][2] = {
		{ "file", state->file },
		{ "kind", manifest_kinds[state->dir->plan->kind].name },
		{ "name", decl->name },
		{ "repository", decl->repository },
		{ "version", decl->version },
		{ "locked", locked_version(state, entry) },
		{ "locked_to", entry ? entry->pin : NULL },
		{ "resolved", resolved_version(state) },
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
	json_t *bases = json_array();
	json_auto_t *report =
		json_pack("{so so}", "charts", charts, "remote_bases", bases);

	for (unsigned i = 0; i < states->list->len; i++) {
		const struct chart_state *state = states->list->pdata[i];

		json_array_append_new(state->base ? bases : charts,
				      describe(state));
	}
	table_print_json_new(json_incref(report));
}
