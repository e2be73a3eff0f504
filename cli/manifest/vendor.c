/* chartfs vendor: write what a mount would project as ordinary files. */
#include "base/error.h"
#include "base/log.h"
#include "base/path.h"
#include "cli/common/commands.h"
#include "cli/manifest/report.h"
#include "cli/manifest/summary.h"
#include "cli/manifest/vendor_record.h"
#include "cli/manifest/vendor_sync.h"

#include <string.h>

static gboolean flat;

static const GOptionEntry entries[] = {
	{ "flat", 0, 0, G_OPTION_ARG_NONE, &flat,
	  "Write charts/NAME, for kustomize before 5.3", NULL },
	G_OPTION_ENTRY_NULL,
};

static const struct usage usage = {
	.operands = "[PATH...]",
	.summary = "Write the charts of every manifest at or below PATH as "
		   "ordinary files.\nCharts from an earlier run are replaced "
		   "or removed; no other file is.",
	.example = "chartfs vendor ~/src/gitops",
	.entries = entries,
	.max_operands = -1,
	.reports = true,
};

static const char *path_of(const struct chart_decl *decl)
{
	return flat && decl->alias ? decl->alias : decl->path;
}

/* Returns the chart's path relative to its chartHome. */
static const char *path_in_home(const struct chart_decl *decl)
{
	return path_of(decl) + strlen(decl->home) + (*decl->home != '\0');
}

static char *charts_of(const struct scanned_dir *dir)
{
	return g_build_filename(dir->tree->path, dir->plan->directory, "charts",
				NULL);
}

/* Whether a real file is at path, which is absolute and lies in dir's tree. */
static bool is_real(const struct scanned_dir *dir, const char *path)
{
	return scan_is_real(dir->tree, path_below(dir->tree->path, path));
}

static struct vendor_record *record_in(const struct scanned_dir *dir,
				       const char *directory)
{
	return is_real(dir, directory) ? vendor_record_read(directory)
				       : vendor_record_new(directory);
}

/* Archives are written all together, so one that is missing needs the rest. */
static bool needs_archives(const struct scanned_dir *dir)
{
	const struct plan *plan = dir->plan;
	g_autofree char *directory = charts_of(dir);
	g_autoptr(vendor_record_t) record = record_in(dir, directory);
	bool needed = record->entries->len > 0;

	for (unsigned i = 0; i < plan->decls->len; i++) {
		const struct chart_decl *decl = plan->decls->pdata[i];

		needed |= decl->repository && !plan_find_vendored(plan, decl);
	}
	return plan->complete && needed;
}

static bool needs_fetch(const struct scanned_dir *dir,
			const struct chart_decl *decl)
{
	if (plan_layout(dir->plan) != LAYOUT_UNPACKED)
		return plan_layout(dir->plan) == LAYOUT_ARCHIVES &&
		       needs_archives(dir);

	g_autofree char *home =
		g_build_filename(dir->tree->path, decl->home, NULL);
	g_autoptr(vendor_record_t) record = record_in(dir, home);
	return !scan_is_real(dir->tree, path_of(decl)) ||
	       vendor_record_owns(record, path_in_home(decl));
}

static GArray *wanted_new(void)
{
	return g_array_new(false, false, sizeof(struct vendor_item));
}

static bool both_below(const char *directory, const char *a, const char *b)
{
	g_autofree char *top = realpath(directory, NULL);

	return top && !g_str_equal(top, "/") && path_contains(top, a) &&
	       path_contains(top, b);
}

/* Outside git, the operands and the working directory bound the work tree. */
static bool check_home(const struct scanned_dir *dir, const char *home,
		       char *const *operands, GError **error)
{
	g_autofree char *own =
		g_build_filename(dir->tree->path, dir->plan->directory, NULL);
	bool inside = !g_str_equal(dir->tree->path, "/") ||
		      path_contains(own, home) || both_below(".", own, home);

	for (; *operands && !inside; operands++)
		inside = both_below(*operands, own, home);
	return inside ||
	       fail(error, CHARTFS_ERROR_DENIED,
		    "%s has its chartHome in %s, outside the work tree; run "
		    "vendor from a directory above both",
		    own, home);
}

struct run {
	const struct chart_states *states;
	const struct options *options;
	GHashTable *owners;
};

/* One directory may hold a manifest of each kind. */
static char *owner_of(const struct scanned_dir *dir)
{
	return g_build_filename(dir->tree->path, dir->plan->directory,
				manifest_kinds[dir->plan->kind].vendor_owner,
				NULL);
}

/* Does not even create directory if there is nothing to write or to remove. */
static bool apply(const struct run *run, const struct scanned_dir *dir,
		  const char *directory, const GArray *charts, GError **error)
{
	g_autofree char *owner = owner_of(dir);
	g_autofree char *record =
		g_build_filename(directory, VENDOR_RECORD_NAME, NULL);
	const struct vendor_owners owners = { owner, run->owners };
	bool writes = false;

	for (unsigned i = 0; i < charts->len; i++)
		writes |= g_array_index(charts, struct vendor_item, i).chart !=
			  NULL;
	if (!writes && (!is_real(dir, record) ||
			g_file_test(directory, G_FILE_TEST_IS_SYMLINK)))
		return true;
	return check_home(dir, directory, run->options->operands, error) &&
	       vendor_sync(directory, &owners, charts, run->options->json,
			   error);
}

/* An entry may have lost its repository so that the vendored copy is used. */
static void want_kept(GArray *charts, const char *path)
{
	const struct vendor_item wanted = { .path = path };

	g_array_append_val(charts, wanted);
}

static bool want_unpacked(const struct chart_states *states,
			  const struct scanned_dir *dir,
			  const struct chart_decl *decl, GArray *charts,
			  GError **error)
{
	const struct outcome *outcome = batch_outcome(states->batch, decl);
	if (!outcome) {
		want_kept(charts, path_in_home(decl));
		return true;
	}

	g_autoptr(GPtrArray) all_decls = scan_decls(states->scan, dir->tree);
	g_autofree char *why = NULL;
	const struct chart_decl *pick =
		flat ? chart_decl_pick(all_decls, path_of(decl), &why)
		     : chart_decl_pick_for_new(all_decls, decl->path, &why);
	if (!pick || !chart_decl_equivalent(pick, decl))
		return fail(error, CHARTFS_ERROR_INVALID, "%s",
			    why ?: "two charts are declared for one path");
	if (!chart_decl_accepts(decl, outcome->chart, error))
		return false;

	const struct vendor_item wanted = { outcome->chart,
					    &outcome->chart->root,
					    path_in_home(decl) };
	g_array_append_val(charts, wanted);
	return true;
}

static bool vendor_unpacked(const struct run *run,
			    const struct scanned_dir *dir, GError **error)
{
	const GPtrArray *decls = dir->plan->decls;
	g_autoptr(GHashTable) homes = g_hash_table_new_full(
		g_str_hash, g_str_equal, g_free, (GDestroyNotify)g_array_unref);

	/* The last entry may have been taken out since an earlier run. */
	g_hash_table_insert(homes, charts_of(dir), wanted_new());
	for (unsigned i = 0; i < decls->len; i++) {
		const struct chart_decl *decl = decls->pdata[i];
		if (!decl->path || !path_contains(decl->home, decl->path) ||
		    g_str_equal(decl->home, decl->path))
			continue;

		g_autofree char *home =
			g_build_filename(dir->tree->path, decl->home, NULL);
		if (!g_hash_table_contains(homes, home))
			g_hash_table_insert(homes, g_strdup(home),
					    wanted_new());
		if (!want_unpacked(run->states, dir, decl,
				   g_hash_table_lookup(homes, home), error))
			return false;
	}

	GHashTableIter all;
	void *home, *charts;
	g_hash_table_iter_init(&all, homes);
	while (g_hash_table_iter_next(&all, &home, &charts))
		if (!apply(run, dir, home, charts, error))
			return false;
	return true;
}

/* Whether the downloads can lie beside a chart that vendor did not write. */
static bool tolerates(const GPtrArray *downloads,
		      const struct vendored_chart *vendored)
{
	bool confirmed = !vendored->downloaded;

	for (unsigned i = 0; i < downloads->len; i++) {
		const struct chart *chart = downloads->pdata[i];

		if (vendored->unpacked &&
		    g_str_equal(vendored->name, chart->name))
			return false;
		confirmed |= g_str_equal(vendored->file, chart->archive.name) &&
			     digest_equal(&vendored->digest, &chart->digest);
	}
	return vendored->current && confirmed;
}

static bool check_vendored(const struct plan *plan,
			   const struct vendor_record *record,
			   const GPtrArray *downloads, GError **error)
{
	for (unsigned i = 0; i < plan->vendored_charts->len; i++) {
		const struct vendored_chart *vendored =
			plan->vendored_charts->pdata[i];

		if (!tolerates(downloads, vendored) &&
		    !vendor_record_owns(record, vendored->file))
			return fail(error, CHARTFS_ERROR_INVALID,
				    "%s/%s does not fit the dependencies, and "
				    "vendor did not write it; remove it first",
				    record->directory, vendored->file);
	}
	return true;
}

static void keep_archives_of(const struct chart_decl *decl,
			     const struct vendor_record *record, GArray *charts)
{
	g_autofree char *prefix = g_strconcat(decl->name, "-", NULL);

	for (unsigned i = 0; i < record->entries->len; i++) {
		const struct vendor_record_entry *entry =
			record->entries->pdata[i];

		if (g_str_has_prefix(entry->path, prefix))
			want_kept(charts, entry->path);
	}
}

static bool vendor_archives(const struct run *run,
			    const struct scanned_dir *dir, GError **error)
{
	const struct plan *plan = dir->plan;
	g_autofree char *directory = charts_of(dir);
	g_autoptr(GArray) charts = wanted_new();
	g_autoptr(vendor_record_t) record = record_in(dir, directory);

	bool has_repository = false;
	for (unsigned i = 0; i < plan->decls->len; i++) {
		const struct chart_decl *decl = plan->decls->pdata[i];

		if (decl->repository)
			has_repository = true;
		else
			keep_archives_of(decl, record, charts);
	}
	if (!has_repository)
		return apply(run, dir, directory, charts, error);
	if (plan->complete && !needs_archives(dir))
		return true;

	g_autofree struct chart **fetched =
		batch_charts(run->states->batch, plan);
	g_autoptr(GPtrArray) downloads = plan_downloads(plan, fetched, error);
	if (!downloads || !check_vendored(plan, record, downloads, error))
		return false;

	for (unsigned i = 0; i < downloads->len; i++) {
		const struct chart *chart = downloads->pdata[i];
		const struct vendor_item wanted = { chart, &chart->archive,
						    chart->archive.name };

		g_array_append_val(charts, wanted);
	}
	return apply(run, dir, directory, charts, error);
}

static bool has_fault(const struct chart_states *states,
		      const struct scanned_dir *dir)
{
	for (unsigned i = 0; i < states->list->len; i++) {
		const struct chart_state *state = states->list->pdata[i];

		if (state->dir == dir && state->is_fault)
			return true;
	}
	return false;
}

int command_vendor(int argc, char **argv)
{
	g_auto(options_t) options = options_parse(&usage, argc, argv);
	options_default_to_here(&options);

	const struct chart_state_options how = { .keeps_files = true,
						 .replaces_archives = true,
						 .wanted = needs_fetch };
	g_autoptr(GError) error = NULL;
	g_autoptr(chart_states_t) states =
		chart_states_new(&options, options.operands, &how, &error);
	if (!states)
		return command_failed(error);

	g_autoptr(GHashTable) owners =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	const struct run run = { states, &options, owners };
	for (unsigned i = 0; i < states->scan->dirs->len; i++)
		g_hash_table_add(owners,
				 owner_of(states->scan->dirs->pdata[i]));

	bool success = summary_log_faults(states);
	for (unsigned i = 0; i < states->scan->dirs->len; i++) {
		const struct scanned_dir *dir = states->scan->dirs->pdata[i];
		enum chart_layout layout = plan_layout(dir->plan);

		if (layout == LAYOUT_NONE || has_fault(states, dir) ||
		    (layout == LAYOUT_ARCHIVES
			     ? vendor_archives
			     : vendor_unpacked)(&run, dir, &error))
			continue;
		log_error("%s", error->message);
		g_clear_error(&error);
		success = false;
	}
	if (options.json)
		report_json(states);
	return success ? EXIT_SUCCESS : EXIT_FAILURE;
}
