#include "cli/manifest/chart_state.h"

#include "base/error.h"
#include "base/log.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

const char *standing_name(enum standing standing)
{
	static const char *const names[] = {
		[STANDING_REFUSED] = "refused",
		[STANDING_REAL] = "real",
		[STANDING_PACKAGED] = "packaged",
		[STANDING_CACHED] = "cached",
		[STANDING_STALE] = "stale",
		[STANDING_FETCHED] = "fetched",
		[STANDING_SHARED] = "shared",
		[STANDING_NOT_CACHED] = "not_cached",
		[STANDING_FAILED] = "failed",
	};

	return names[standing];
}

static void verdict_free(void *data)
{
	struct verdict *verdict = data;

	g_free(verdict->path);
	g_free(verdict->reason);
	g_free(verdict);
}

static struct verdict *add(struct verdicts *verdicts, const struct site *site,
			   const struct claim *claim)
{
	struct verdict *verdict = g_new0(struct verdict, 1);

	verdict->site = site;
	verdict->claim = claim;
	g_ptr_array_add(verdicts->list, verdict);
	return verdict;
}

static void refuse(struct verdict *verdict, const char *reason, bool is_fault)
{
	verdict->standing = STANDING_REFUSED;
	verdict->reason = g_strdup(reason);
	verdict->is_fault = is_fault;
}

static void leave_to_files(struct verdict *verdict, const char *path)
{
	verdict->standing = STANDING_REAL;
	verdict->reason = g_strdup_printf("%s is in the work tree", path);
}

/* Returns whether there is a chart. */
static bool take_outcome(struct verdict *verdict, const struct outcome *outcome,
			 bool offline)
{
	static const enum standing standings[] = {
		[FROM_CACHE] = STANDING_CACHED,
		[FROM_ORIGIN] = STANDING_FETCHED,
		[FROM_SHARED] = STANDING_SHARED,
		[FROM_STALE_CACHE] = STANDING_STALE,
	};

	verdict->chart = outcome->chart;
	if (outcome->chart) {
		verdict->standing = standings[outcome->provenance];
		return true;
	}
	verdict->is_fault = !offline || !error_is(outcome->error,
						  CHARTFS_ERROR_UNAVAILABLE);
	verdict->standing =
		verdict->is_fault ? STANDING_FAILED : STANDING_NOT_CACHED;
	verdict->reason = g_strdup(outcome->error->message);
	return false;
}

static void judge_inflation(struct verdicts *verdicts, struct verdict *verdict,
			    const GPtrArray *rivals, bool offline)
{
	const struct claim *claim = verdict->claim;
	const struct worktree *tree = verdict->site->tree;
	const struct outcome *outcome = batch_outcome(verdicts->batch, claim);
	g_autofree char *why = NULL;
	g_autoptr(GError) misnamed = NULL;

	if (claim->refusal)
		refuse(verdict, claim->refusal, claim->invalid);
	else if (!outcome && claim->path && survey_is_real(tree, claim->path))
		leave_to_files(verdict, claim->path);
	else if (!outcome)
		refuse(verdict, "it has no repo, and is not in the work tree",
		       false);
	else if (!take_outcome(verdict, outcome, offline))
		return;
	else if (!claim_accepts(claim, outcome->chart, &misnamed))
		refuse(verdict, misnamed->message, true);
	else if (!claim_pick(rivals, claim->path, &why))
		refuse(verdict, why, false);
	else
		verdict->path = g_build_filename(tree->path, claim->path, NULL);
}

static void judge_kustomization(struct verdicts *verdicts,
				const struct site *site, bool offline)
{
	const GPtrArray *claims = site->plan->claims;
	g_autoptr(GPtrArray) rivals =
		claims->len ? survey_claims(verdicts->survey, site->tree)
			    : NULL;

	for (unsigned i = 0; i < claims->len; i++)
		judge_inflation(verdicts, add(verdicts, site, claims->pdata[i]),
				rivals, offline);
}

/* obstacle is why no archive is served, or NULL. */
static void judge_dependency(struct verdicts *verdicts, struct verdict *verdict,
			     const char *obstacle, bool offline)
{
	const struct claim *claim = verdict->claim;
	const struct site *site = verdict->site;
	const struct outcome *outcome = batch_outcome(verdicts->batch, claim);
	const struct copy *copy = plan_find_copy(site->plan, claim);

	verdict->chart = claim->packaged;
	verdict->standing = STANDING_PACKAGED;
	if (outcome && !take_outcome(verdict, outcome, offline))
		return;

	if (copy || (!claim->repository && !site->plan->invalid)) {
		g_autofree char *path =
			g_build_filename(site->plan->directory, "charts",
					 copy ? copy->file : claim->name, NULL);

		leave_to_files(verdict, path);
	} else if (!verdict->chart) {
		refuse(verdict, obstacle, site->plan->invalid);
	} else if (obstacle) {
		verdict->reason = g_strdup(obstacle);
	} else {
		verdict->path = g_build_filename(
			site->tree->path, site->plan->directory, "charts",
			verdict->chart->archive.name, NULL);
	}
}

static void judge_chart(struct verdicts *verdicts, const struct site *site,
			bool offline)
{
	const struct plan *plan = site->plan;
	g_autofree struct chart **charts = batch_charts(verdicts->batch, plan);
	g_autoptr(GError) obstacle = NULL;
	g_autoptr(GPtrArray) archives = plan_archives(plan, charts, &obstacle);

	for (unsigned i = 0; i < plan->claims->len; i++)
		judge_dependency(verdicts,
				 add(verdicts, site, plan->claims->pdata[i]),
				 archives ? NULL : obstacle->message, offline);
}

/*
 * A plan's paths start from its tree. Outside git that is the root directory,
 * and they need their slash back to be read as paths.
 */
static char *respell(const struct site *site, const char *text)
{
	const char *directory = site->plan->directory;
	GString *spelled = g_string_new(text);

	if (g_str_equal(site->tree->path, "/") && *directory) {
		int length = (int)strcspn(directory, "/");
		g_autofree char *bare =
			g_strdup_printf(" %.*s/", length, directory);
		g_autofree char *whole =
			g_strdup_printf(" /%.*s/", length, directory);

		g_string_prepend_c(spelled, ' ');
		g_string_replace(spelled, bare, whole, 0);
		g_string_erase(spelled, 0, 1);
	}
	return g_string_free(spelled, false);
}

static void respell_reasons(const struct verdicts *verdicts)
{
	for (unsigned i = 0; i < verdicts->list->len; i++) {
		struct verdict *verdict = verdicts->list->pdata[i];
		g_autofree char *reason = verdict->reason;

		verdict->reason =
			reason ? respell(verdict->site, reason) : NULL;
	}
}

static bool mount_would_fetch(const struct site *site,
			      const struct claim *claim)
{
	return site->plan->kind == PLAN_HELM
		       ? !site->plan->refusal
		       : !survey_is_real(site->tree, claim->path);
}

static void show_progress(unsigned done, unsigned total)
{
	fputs("\r\033[K", stderr);
	if (done < total)
		fprintf(stderr, "Fetching charts: %u of %u\r", done, total);
}

struct verdicts *verdicts_new(const struct options *options, char *const *paths,
			      const struct verdict_options *how, GError **error)
{
	g_autoptr(verdicts_t) verdicts = g_new0(struct verdicts, 1);
	const struct batch_options fetching = {
		.wanted = how->wanted ?: mount_would_fetch,
		.describes_only = !how->keeps_files,
		.progress = isatty(STDERR_FILENO) ? show_progress : NULL,
	};

	verdicts->list = g_ptr_array_new_with_free_func(verdict_free);
	verdicts->engine = options_open_engine(options, how->offline, error);
	if (verdicts->engine)
		verdicts->survey = survey_new(verdicts->engine, paths, error);
	if (!verdicts->survey)
		return NULL;

	verdicts->batch =
		batch_fetch(verdicts->engine, verdicts->survey, &fetching);
	for (unsigned i = 0; i < verdicts->survey->sites->len; i++) {
		const struct site *site = verdicts->survey->sites->pdata[i];
		const struct plan *plan = site->plan;

		if (plan->invalid && plan->claims->len == 0)
			refuse(add(verdicts, site, NULL), plan->refusal, true);
		else if (plan->kind == PLAN_HELM)
			judge_chart(verdicts, site, how->offline);
		else
			judge_kustomization(verdicts, site, how->offline);
	}
	respell_reasons(verdicts);
	return g_steal_pointer(&verdicts);
}

void verdicts_free(struct verdicts *verdicts)
{
	bool has_charts = verdicts->batch != NULL;

	g_ptr_array_unref(verdicts->list);
	batch_free(verdicts->batch);
	survey_free(verdicts->survey);
	/* Until now its charts were all in use, and none could be evicted. */
	if (has_charts)
		engine_trim(verdicts->engine);
	engine_free(verdicts->engine);
	g_free(verdicts);
}

bool verdicts_log_faults(const struct verdicts *verdicts)
{
	g_autoptr(GHashTable) seen =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);

	for (unsigned i = 0; i < verdicts->list->len; i++) {
		const struct verdict *verdict = verdicts->list->pdata[i];
		const struct claim *claim = verdict->claim;
		if (!verdict->is_fault)
			continue;

		g_autofree char *file =
			claim ? respell(verdict->site, claim->file) : NULL;
		/* The refusal of a whole manifest says where by itself. */
		char *message =
			!claim || verdict->site->plan->invalid
				? g_strdup(verdict->reason)
				: g_strdup_printf("%s:%u: %s: %s", file,
						  claim->line, claim->name,
						  verdict->reason);
		if (g_hash_table_add(seen, message))
			log_error("%s", message);
	}
	return g_hash_table_size(seen) == 0;
}
