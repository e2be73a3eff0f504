/* chartfs vendor: write what a mount would project as ordinary files. */
#include "base/error.h"
#include "base/log.h"
#include "base/path.h"
#include "cli/common/commands.h"
#include "cli/manifest/report.h"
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
	.operands = "PATH...",
	.summary = "Write the charts of every manifest at or below PATH as "
		   "ordinary files.\nCharts from an earlier run are replaced "
		   "or removed; no other file is.",
	.example = "chartfs vendor ~/src/gitops",
	.entries = entries,
	.min_operands = 1,
	.max_operands = -1,
	.reports = true,
};

static const char *place_of(const struct claim *claim)
{
	return flat && claim->alias ? claim->alias : claim->path;
}

/* The place within chartHome. */
static const char *inner_place_of(const struct claim *claim)
{
	return place_of(claim) + strlen(claim->home) + (*claim->home != '\0');
}

static char *charts_of(const struct site *site)
{
	return g_build_filename(site->tree->path, site->plan->directory,
				"charts", NULL);
}

static bool needs_fetch(const struct site *site, const struct claim *claim)
{
	const struct plan *plan = site->plan;
	g_autofree char *directory =
		plan->kind == PLAN_HELM
			? charts_of(site)
			: g_build_filename(site->tree->path, claim->home, NULL);
	g_autoptr(ledger_t) ledger = ledger_read(directory);

	if (plan->kind == PLAN_KUSTOMIZE)
		return !survey_is_real(site->tree, place_of(claim)) ||
		       ledger_owns(ledger, inner_place_of(claim));

	/* It is all or nothing, so one that is missing calls for the rest. */
	bool lacking = ledger->entries->len > 0;
	for (unsigned i = 0; i < plan->claims->len; i++) {
		const struct claim *other = plan->claims->pdata[i];

		lacking |= other->repository && !plan_find_copy(plan, other);
	}
	return plan->complete && lacking;
}

static GArray *wanted_new(void)
{
	return g_array_new(false, false, sizeof(struct wanted));
}

static bool both_below(const char *directory, const char *a, const char *b)
{
	g_autofree char *top = realpath(directory, NULL);

	return top && !g_str_equal(top, "/") && path_contains(top, a) &&
	       path_contains(top, b);
}

/* Outside git, the user's own words say where the work tree ends. */
static bool check_home(const struct site *site, const char *home,
		       char *const *operands, GError **error)
{
	g_autofree char *own =
		g_build_filename(site->tree->path, site->plan->directory, NULL);
	bool inside = !g_str_equal(site->tree->path, "/") ||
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
	const struct verdicts *verdicts;
	const struct options *options;
	GHashTable *owners;
};

/* One directory may hold a manifest of each kind. */
static char *owner_of(const struct site *site)
{
	return g_build_filename(site->tree->path, site->plan->directory,
				site->plan->kind == PLAN_HELM ? "Chart.yaml"
							      : "kustomization",
				NULL);
}

/* Leaves no trace where there is nothing to write or to remove. */
static bool apply(const struct run *run, const struct site *site,
		  const char *directory, const GArray *charts, GError **error)
{
	g_autofree char *owner = owner_of(site);
	g_autofree char *ledger =
		g_build_filename(directory, LEDGER_NAME, NULL);
	const struct owners owners = { owner, run->owners };
	bool writes = false;

	for (unsigned i = 0; i < charts->len; i++)
		writes |= g_array_index(charts, struct wanted, i).chart != NULL;
	if (!writes && (!g_file_test(ledger, G_FILE_TEST_EXISTS) ||
			g_file_test(directory, G_FILE_TEST_IS_SYMLINK)))
		return true;
	return check_home(site, directory, run->options->operands, error) &&
	       vendoring_apply(directory, &owners, charts, run->options->json,
			       error);
}

/* An entry may have lost its repository so that the vendored copy is used. */
static void want_kept(GArray *charts, const char *path)
{
	const struct wanted wanted = { .path = path };

	g_array_append_val(charts, wanted);
}

static bool want_inflation(const struct verdicts *verdicts,
			   const struct site *site, const struct claim *claim,
			   GArray *charts, GError **error)
{
	const struct outcome *outcome = batch_outcome(verdicts->batch, claim);
	if (!outcome) {
		want_kept(charts, inner_place_of(claim));
		return true;
	}

	g_autoptr(GPtrArray) rivals =
		survey_claims(verdicts->survey, site->tree);
	g_autofree char *why = NULL;
	const struct claim *pick = claim_pick(rivals, place_of(claim), &why);
	if (!pick || !claim_equivalent(pick, claim))
		return fail(error, CHARTFS_ERROR_INVALID, "%s",
			    why ?: "two charts are declared for one path");

	const struct wanted wanted = {
		outcome->chart, &outcome->chart->root, inner_place_of(claim),
		survey_is_real(site->tree, place_of(claim))
	};
	g_array_append_val(charts, wanted);
	return true;
}

static bool vendor_kustomization(const struct run *run, const struct site *site,
				 GError **error)
{
	const GPtrArray *claims = site->plan->claims;
	g_autoptr(GHashTable) homes = g_hash_table_new_full(
		g_str_hash, g_str_equal, g_free, (GDestroyNotify)g_array_unref);

	/* The last entry may have been taken out since an earlier run. */
	g_hash_table_insert(homes, charts_of(site), wanted_new());
	for (unsigned i = 0; i < claims->len; i++) {
		const struct claim *claim = claims->pdata[i];
		if (!claim->path || !path_contains(claim->home, claim->path) ||
		    g_str_equal(claim->home, claim->path))
			continue;

		g_autofree char *home =
			g_build_filename(site->tree->path, claim->home, NULL);
		if (!g_hash_table_contains(homes, home))
			g_hash_table_insert(homes, g_strdup(home),
					    wanted_new());
		if (!want_inflation(run->verdicts, site, claim,
				    g_hash_table_lookup(homes, home), error))
			return false;
	}

	GHashTableIter all;
	void *home, *charts;
	g_hash_table_iter_init(&all, homes);
	while (g_hash_table_iter_next(&all, &home, &charts))
		if (!apply(run, site, home, charts, error))
			return false;
	return true;
}

/* Whether the downloads can lie beside a chart that vendor did not write. */
static bool tolerates(const GPtrArray *downloads, const struct copy *copy)
{
	bool confirmed = !copy->downloaded;

	for (unsigned i = 0; i < downloads->len; i++) {
		const struct chart *chart = downloads->pdata[i];

		if (copy->unpacked && g_str_equal(copy->name, chart->name))
			return false;
		confirmed |= g_str_equal(copy->file, chart->archive.name) &&
			     digest_equal(&copy->digest, &chart->digest);
	}
	return copy->current && confirmed;
}

static bool check_copies(const struct plan *plan, const char *directory,
			 const GPtrArray *downloads, GError **error)
{
	g_autoptr(ledger_t) ledger = ledger_read(directory);

	for (unsigned i = 0; i < plan->copies->len; i++) {
		const struct copy *copy = plan->copies->pdata[i];

		if (!tolerates(downloads, copy) &&
		    !ledger_owns(ledger, copy->file))
			return fail(error, CHARTFS_ERROR_INVALID,
				    "%s/%s does not fit the dependencies, and "
				    "vendor did not write it; remove it first",
				    directory, copy->file);
	}
	return true;
}

static bool has_repository(const struct plan *plan)
{
	for (unsigned i = 0; i < plan->claims->len; i++)
		if (((const struct claim *)plan->claims->pdata[i])->repository)
			return true;
	return false;
}

static void keep_local_archives(const struct plan *plan,
				const struct ledger *ledger, GArray *charts)
{
	for (unsigned i = 0; i < plan->claims->len; i++) {
		const struct claim *claim = plan->claims->pdata[i];
		g_autofree char *prefix = g_strconcat(claim->name, "-", NULL);

		for (unsigned k = 0;
		     k < ledger->entries->len && !claim->repository; k++) {
			const struct ledger_entry *entry =
				ledger->entries->pdata[k];

			if (g_str_has_prefix(entry->path, prefix))
				want_kept(charts, entry->path);
		}
	}
}

static bool vendor_chart(const struct run *run, const struct site *site,
			 GError **error)
{
	const struct plan *plan = site->plan;
	g_autofree char *directory = charts_of(site);
	g_autoptr(GArray) charts = wanted_new();
	g_autoptr(ledger_t) ledger = ledger_read(directory);

	keep_local_archives(plan, ledger, charts);
	if (!has_repository(plan))
		return apply(run, site, directory, charts, error);
	if (plan->complete && !needs_fetch(site, NULL))
		return true;

	g_autofree struct chart **fetched =
		batch_charts(run->verdicts->batch, plan);
	g_autoptr(GPtrArray) downloads = plan_downloads(plan, fetched, error);
	if (!downloads || !check_copies(plan, directory, downloads, error))
		return false;

	for (unsigned i = 0; i < downloads->len; i++) {
		const struct chart *chart = downloads->pdata[i];
		g_autofree char *path = g_build_filename(
			plan->directory, "charts", chart->archive.name, NULL);
		const struct wanted wanted = {
			chart, &chart->archive, chart->archive.name,
			survey_is_real(site->tree, path)
		};

		g_array_append_val(charts, wanted);
	}
	return apply(run, site, directory, charts, error);
}

static bool has_fault(const struct verdicts *verdicts, const struct site *site)
{
	for (unsigned i = 0; i < verdicts->list->len; i++) {
		const struct verdict *verdict = verdicts->list->pdata[i];

		if (verdict->site == site && verdict->is_fault)
			return true;
	}
	return false;
}

int command_vendor(int argc, char **argv)
{
	g_auto(options_t) options = options_parse(&usage, argc, argv);
	const struct verdict_options how = { .keeps_files = true,
					     .wanted = needs_fetch };
	g_autoptr(GError) error = NULL;
	g_autoptr(verdicts_t) verdicts =
		verdicts_new(&options, options.operands, &how, &error);
	if (!verdicts)
		return command_failed(error);

	g_autoptr(GHashTable) owners =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	const struct run run = { verdicts, &options, owners };
	for (unsigned i = 0; i < verdicts->survey->sites->len; i++)
		g_hash_table_add(owners,
				 owner_of(verdicts->survey->sites->pdata[i]));

	bool success = verdicts_log_faults(verdicts);
	for (unsigned i = 0; i < verdicts->survey->sites->len; i++) {
		const struct site *site = verdicts->survey->sites->pdata[i];

		if (has_fault(verdicts, site) ||
		    (site->plan->kind == PLAN_HELM
			     ? vendor_chart
			     : vendor_kustomization)(&run, site, &error))
			continue;
		log_error("%s", error->message);
		g_clear_error(&error);
		success = false;
	}
	if (options.json)
		report_json(verdicts);
	return success ? EXIT_SUCCESS : EXIT_FAILURE;
}
