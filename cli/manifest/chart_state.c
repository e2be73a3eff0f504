#include "cli/manifest/chart_state.h"

#include "base/error.h"
#include "base/log.h"
#include "cli/common/health_report.h"
#include "fetch/client/helm_call.h"
#include "fetch/protocol/advice.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

const char *chart_status_name(enum chart_status status)
{
	static const char *const names[] = {
		[CHART_REFUSED] = "refused",
		[CHART_REAL] = "real",
		[CHART_PACKAGED] = "packaged",
		[CHART_CACHED] = "cached",
		[CHART_STALE] = "stale",
		[CHART_FETCHED] = "fetched",
		[CHART_SHARED] = "shared",
		[CHART_NOT_CACHED] = "not_cached",
		[CHART_FAILED] = "failed",
		[CHART_SKIPPED] = "skipped",
	};

	return names[status];
}

static void chart_state_free(void *data)
{
	struct chart_state *state = data;

	g_free(state->file);
	g_free(state->path);
	g_free(state->reason);
	g_free(state->fix);
	g_ptr_array_unref(state->health);
	g_free(state);
}

/* The URL of a file, if dir is in a remote base; else NULL. */
static char *url_of(const struct chart_states *states,
		    const struct scanned_dir *dir, const char *file)
{
	return states->bases ? remote_bases_url(states->bases, dir->tree, file)
			     : NULL;
}

static struct chart_state *add(struct chart_states *states,
			       const struct scanned_dir *dir,
			       const struct chart_decl *decl)
{
	struct chart_state *state = g_new0(struct chart_state, 1);
	const char *file = decl ? decl->file : dir->plan->directory;

	if (dir->plan->kind != PLAN_REFERENCE)
		state->file = url_of(states, dir, file)
				      ?: g_build_filename(dir->tree->path, file,
							  NULL);
	state->dir = dir;
	state->decl = decl;
	state->health = g_ptr_array_new();
	g_ptr_array_add(states->list, state);
	return state;
}

static void refuse(struct chart_state *state, const char *reason, bool is_fault)
{
	state->status = CHART_REFUSED;
	state->reason = g_strdup(reason);
	state->is_fault = is_fault;
}

static void skip(struct chart_state *state, const char *reason)
{
	state->status = CHART_SKIPPED;
	state->reason = g_strdup(reason);
}

static void mark_real(struct chart_state *state, const char *path)
{
	state->status = CHART_REAL;
	state->reason = g_strdup_printf("%s is in the work tree", path);
}

static void take_error(struct chart_state *state, const char *url,
		       const GError *error, bool offline)
{
	state->is_fault =
		!offline || !error_is(error, CHARTFS_ERROR_UNAVAILABLE);
	state->status = state->is_fault ? CHART_FAILED : CHART_NOT_CACHED;
	state->reason = g_strdup(error->message);
	if (advice_blames_access(error) || error_fails_closed(error))
		state->fix = advice_fix(url, error);
}

/* Returns whether there is a chart. */
static bool take_outcome(struct chart_state *state,
			 const struct outcome *outcome, bool offline)
{
	static const enum chart_status statuses[] = {
		[FROM_CACHE] = CHART_CACHED,
		[FROM_ORIGIN] = CHART_FETCHED,
		[FROM_SHARED] = CHART_SHARED,
		[FROM_STALE_CACHE] = CHART_STALE,
	};

	state->chart = outcome->chart;
	if (outcome->chart) {
		state->status = statuses[outcome->provenance];
		return true;
	}
	if (state->decl->any_artifact &&
	    strstr(outcome->error->message, NOT_A_CHART))
		skip(state, "the artifact is " NOT_A_CHART);
	else
		take_error(state, state->decl->request->repository,
			   outcome->error, offline);
	return false;
}

static void assess_chart(struct chart_states *states, struct chart_state *state,
			 const GPtrArray *all_decls, bool offline)
{
	const struct chart_decl *decl = state->decl;
	const struct worktree *tree = state->dir->tree;
	const struct outcome *outcome = batch_outcome(states->batch, decl);
	g_autofree char *why = NULL;
	g_autoptr(GError) unfit = NULL;

	if (decl->refusal && !decl->invalid &&
	    plan_layout(state->dir->plan) == LAYOUT_NONE)
		skip(state, decl->refusal);
	else if (decl->refusal)
		refuse(state, decl->refusal, decl->invalid);
	else if (!outcome && decl->path && scan_is_real(tree, decl->path))
		mark_real(state, decl->path);
	else if (!outcome)
		refuse(state, "it has no repo, and is not in the work tree",
		       false);
	else if (!take_outcome(state, outcome, offline) || !decl->path)
		return;
	else if (!chart_decl_accepts(decl, outcome->chart, &unfit))
		refuse(state, unfit->message,
		       !error_is(unfit, CHARTFS_ERROR_NOT_FOUND));
	else if (!chart_decl_pick(all_decls, decl->path, &why))
		refuse(state, why, false);
	else
		state->path = g_build_filename(tree->path, decl->path, NULL);
}

static void assess_each_chart(struct chart_states *states,
			      const struct scanned_dir *dir, bool offline)
{
	const GPtrArray *decls = dir->plan->decls;
	g_autoptr(GPtrArray) all_decls =
		decls->len ? scan_decls(states->scan, dir->tree) : NULL;

	for (unsigned i = 0; i < decls->len; i++)
		assess_chart(states, add(states, dir, decls->pdata[i]),
			     all_decls, offline);
}

/* refusal says why no archive is served, and is NULL if they are. */
static void assess_archive(struct chart_states *states,
			   struct chart_state *state, const char *refusal,
			   bool offline)
{
	const struct chart_decl *decl = state->decl;
	const struct scanned_dir *dir = state->dir;
	const struct outcome *outcome = batch_outcome(states->batch, decl);
	const struct vendored_chart *vendored =
		plan_find_vendored(dir->plan, decl);

	state->chart = decl->packaged;
	state->status = CHART_PACKAGED;
	if (outcome && !take_outcome(state, outcome, offline))
		return;

	if (vendored || (!decl->repository && !dir->plan->invalid)) {
		g_autofree char *path = g_build_filename(
			dir->plan->directory, "charts",
			vendored ? vendored->file : decl->name, NULL);

		mark_real(state, path);
	} else if (!state->chart) {
		refuse(state, refusal, dir->plan->invalid);
	} else if (refusal) {
		state->reason = g_strdup(refusal);
	} else {
		state->path = g_build_filename(
			dir->tree->path, dir->plan->directory, "charts",
			state->chart->archive.name, NULL);
	}
}

static void assess_archives(struct chart_states *states,
			    const struct scanned_dir *dir, bool offline)
{
	const struct plan *plan = dir->plan;
	g_autofree struct chart **charts = batch_charts(states->batch, plan);
	g_autoptr(GError) refusal = NULL;
	g_autoptr(GPtrArray) archives = plan_archives(plan, charts, &refusal);

	for (unsigned i = 0; i < plan->decls->len; i++)
		assess_archive(states, add(states, dir, plan->decls->pdata[i]),
			       archives ? NULL : refusal->message, offline);
}

static void assess_base(struct chart_states *states,
			const struct scanned_dir *dir,
			const struct remote_base *base, bool offline)
{
	const struct fetched_base *fetched =
		remote_bases_get(states->bases, base);
	const struct checkout *checkout = fetched->checkout;
	const GError *error =
		checkout ? checkout->error ?: fetched->error : NULL;
	struct chart_state *state = add(states, dir, &fetched->decl);

	state->base = fetched;
	if (!checkout || (base->may_be_file &&
			  error_is(checkout->error, CHARTFS_ERROR_NOT_FOUND)))
		skip(state,
		     checkout
			     ? "git finds no such repository, so kustomize will download it as a file"
			     : "kustomize downloads a single file by itself");
	else if (checkout->needs_direct && error)
		skip(state, error->message);
	else if (error)
		take_error(state, base->remote, error, offline);
	else
		state->status =
			checkout->downloaded ? CHART_FETCHED : CHART_CACHED;
}

static bool has_chart_from(const struct plan *plan, const char *repository)
{
	for (unsigned i = 0; i < plan->decls->len; i++) {
		const struct chart_decl *decl = plan->decls->pdata[i];

		if (decl->request &&
		    g_str_equal(decl->request->repository, repository))
			return true;
	}
	return false;
}

/*
 * An index gets a state only if it cannot be had, and no chart's state will
 * tell of its repository. That is no fault, since a template may leave it out.
 */
static void fetch_indexes(struct chart_states *states,
			  const struct scanned_dir *dir)
{
	const GPtrArray *decls = dir->plan->indexes;
	g_autoptr(GPtrArray) requests = g_ptr_array_new();

	for (unsigned i = 0; i < decls->len; i++)
		g_ptr_array_add(
			requests,
			((struct chart_decl *)decls->pdata[i])->request);

	g_autoptr(GArray) results =
		helm_call_fetch_indexes(states->engine, requests);
	for (unsigned i = 0; i < decls->len; i++) {
		const struct chart_decl *decl = decls->pdata[i];
		const GError *error =
			g_array_index(results, struct fetched_index, i).error;
		if (!error ||
		    has_chart_from(dir->plan, decl->request->repository))
			continue;

		g_autofree char *reason = g_strconcat(
			"helmfile will need this repository's index: ",
			error->message, NULL);
		skip(add(states, dir, decl), reason);
	}
}

static void assess_dir(struct chart_states *states,
		       const struct scanned_dir *dir, bool offline)
{
	const struct plan *plan = dir->plan;

	if (plan->invalid && plan->decls->len == 0)
		refuse(add(states, dir, NULL), plan->refusal, true);
	else if (plan_layout(plan) == LAYOUT_ARCHIVES)
		assess_archives(states, dir, offline);
	else
		assess_each_chart(states, dir, offline);
	for (unsigned i = 0; states->bases && i < plan->remote_bases->len; i++)
		assess_base(states, dir, plan->remote_bases->pdata[i], offline);
}

/*
 * A plan's paths are relative to its work tree. Outside git that is the root
 * directory, so the paths in a message need their leading slash back.
 */
static char *restore_slashes(const struct scanned_dir *dir, const char *text)
{
	const char *directory = dir->plan->directory;
	GString *spelled = g_string_new(text);

	if (g_str_equal(dir->tree->path, "/") && *directory) {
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

/* That another version is missing there is no concern of this chart's. */
static void find_health(struct chart_state *state, const GPtrArray *records)
{
	const struct request *request =
		state->decl ? state->decl->request : NULL;

	for (unsigned i = 0; request && i < records->len; i++) {
		struct health_record *record = records->pdata[i];

		if (health_record_concerns(record, request->repository) &&
		    (record->state != HEALTH_MISSING ||
		     (state->reason && strstr(state->reason, record->reason))))
			g_ptr_array_add(state->health, record);
	}
}

/* Tells of what a lock lacks, and of archives that it rules out. */
static void assess_lock(struct chart_states *states,
			const struct scanned_dir *dir, bool replaces_archives)
{
	const struct plan *plan = dir->plan;

	if (plan->lock_fault && !replaces_archives)
		refuse(add(states, dir, NULL), plan->lock_fault, true);
	for (unsigned i = 0; i < plan->decls->len; i++) {
		const struct chart_decl *decl = plan->decls->pdata[i];
		g_autofree char *advice =
			decl->request && decl->request->lock.is_missing
				? advice_not_locked(decl->request)
				: NULL;

		if (advice)
			log_warning("%s:%u: %s", decl->file, decl->line,
				    advice);
	}
}

static bool is_needed(const struct scanned_dir *dir,
		      const struct chart_decl *decl)
{
	if (plan_layout(dir->plan) == LAYOUT_ARCHIVES)
		return !dir->plan->refusal;
	return !decl->path || !scan_is_real(dir->tree, decl->path);
}

static void show_progress(unsigned done, unsigned total)
{
	fputs("\r\033[K", stderr);
	if (done < total)
		fprintf(stderr, "Fetching charts: %u of %u\r", done, total);
}

static bool scan_operands(struct chart_states *states, char *const *operands,
			  const struct reference_flags *references,
			  GError **error)
{
	if (!references) {
		states->scan = scan_new(states->engine, operands,
					SCAN_PROJECTED, error);
		return states->scan != NULL;
	}
	states->scan =
		operands_scan(states->engine, operands, references, error);
	if (states->scan)
		states->bases =
			remote_bases_fetch(states->engine, states->scan, error);
	return states->bases != NULL;
}

struct chart_states *chart_states_new(const struct options *options,
				      char *const *operands,
				      const struct chart_state_options *how,
				      GError **error)
{
	g_autoptr(chart_states_t) states = g_new0(struct chart_states, 1);
	const struct batch_options fetching = {
		.wanted = how->wanted ?: is_needed,
		.lists_tags = true,
		.describes_only = !how->keeps_files,
		.progress = isatty(STDERR_FILENO) ? show_progress : NULL,
	};

	states->list = g_ptr_array_new_with_free_func(chart_state_free);
	states->engine = options_open_engine(options, how->offline,
					     how->keeps_deadline
						     ? SLOW_TRANSFERS_CONTINUE
						     : SLOW_TRANSFERS_AWAIT,
					     error);
	if (!states->engine ||
	    !scan_operands(states, operands, how->references, error))
		return NULL;

	/* These come first, so that the charts are found in the same download.
	 */
	for (unsigned i = 0; i < states->scan->dirs->len; i++)
		fetch_indexes(states, states->scan->dirs->pdata[i]);
	states->batch = batch_fetch(states->engine, states->scan, &fetching);
	for (unsigned i = 0; i < states->scan->dirs->len; i++) {
		const struct scanned_dir *dir = states->scan->dirs->pdata[i];

		assess_dir(states, dir, how->offline);
		assess_lock(states, dir, how->replaces_archives);
	}
	states->health = health_report_load(options->cache);
	for (unsigned i = 0; i < states->list->len; i++) {
		struct chart_state *state = states->list->pdata[i];
		g_autofree char *reason = state->reason;

		find_health(state, states->health);
		state->reason =
			reason ? restore_slashes(state->dir, reason) : NULL;
		/* The files of a remote base are about to be deleted. */
		if (state->file && *state->file != '/')
			g_clear_pointer(&state->path, g_free);
	}
	return g_steal_pointer(&states);
}

void chart_states_free(struct chart_states *states)
{
	bool has_charts = states->batch != NULL;

	g_ptr_array_unref(states->list);
	g_clear_pointer(&states->health, g_ptr_array_unref);
	batch_free(states->batch);
	remote_bases_free(states->bases);
	scan_free(states->scan);
	/* Until now its charts were all in use, and none could be evicted. */
	if (has_charts)
		engine_trim(states->engine);
	engine_free(states->engine);
	g_free(states);
}
