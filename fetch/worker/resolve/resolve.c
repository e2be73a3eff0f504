/* When the cache may answer, when the origin must, and what if it does not. */
#include "fetch/worker/resolve/resolve.h"

#include "base/error.h"
#include "base/log.h"
#include "base/timing.h"
#include "base/version.h"
#include "fetch/worker/common/single_flight.h"
#include "fetch/worker/resolve/git_chart.h"
#include "fetch/worker/resolve/upstream.h"
#include "index/quota.h"

/* Whether the origin was asked lately enough. */
static bool is_fresh(const struct query *query,
		     const struct cached_selection *selection)
{
	const struct config *config = query->job.config;

	if (query->pinned)
		return query_is_digest(query) ||
		       cache_is_fresh(selection->checked, config->pinned_ttl);
	return selection->checked >= query->not_before &&
	       selection->checked <= g_get_real_time();
}

static struct resolution *
serve_selection(const struct query *query, const struct record *record,
		const struct cached_selection *selection)
{
	bool online = !query->job.offline;
	bool due = online && !is_fresh(query, selection);
	if (due && !query->pinned)
		return NULL;

	struct resolution *resolution = query_serve(
		query, record,
		selection->stale && online ? FROM_STALE_CACHE : FROM_CACHE);
	if (resolution && due)
		resolution->follow_ups |= FOLLOW_UP_RECHECK;
	return resolution;
}

/* The warm path: one read of the catalog, and no write. */
static struct resolution *recall(const struct query *query)
{
	struct cached_selection selection;
	g_autoptr(record_t) record = query_recall(query, &selection);

	return record ? serve_selection(query, record, &selection) : NULL;
}

/* What a wish that is new to the cache would come to, by what it knows. */
static struct record *guess(const struct query *query)
{
	g_autofree char *version = upstream_guess(query);

	if (version)
		return query_find(query, version);
	return query->pinned ? query_find(query, query->request->version)
			     : NULL;
}

/* A cached version, under another rule or spelling, needs no request. */
static struct resolution *adopt(const struct query *query)
{
	g_autoptr(record_t) record = query->pinned ? guess(query) : NULL;
	if (!record)
		return NULL;

	const struct cached_selection selection = { query->spec,
						    record->confirmed, false };
	struct resolution *resolution =
		serve_selection(query, record, &selection);
	if (resolution)
		chart_db_put_selection(query->job.cache, record, &selection);
	return resolution;
}

/* Another spelling of a pinned version, which no index lists any more. */
static struct record *find_equal(const struct query *query)
{
	if (!query->pinned || query->source->kind == URL_OCI)
		return NULL;

	g_autoptr(GPtrArray) records =
		chart_db_versions(query->job.cache, query->source->key.text,
				  query->request->name);
	for (unsigned i = 0; i < records->len; i++) {
		const struct record *record = records->pdata[i];

		if (version_compare(record->version, query->request->version) ==
			    0 &&
		    query_is_met_by(query, record->version))
			return query_find(query, record->version);
	}
	return NULL;
}

/*
 * What stands in for a failed origin. For a range that is never just any
 * cached version that fits, which could silently be a downgrade.
 */
static struct record *find_fallback(const struct query *query)
{
	struct cached_selection selection;
	struct record *record = query_recall(query, &selection);

	if (!record)
		record = guess(query);
	return record ? record : find_equal(query);
}

/* Past one of our own limits or on a local fault, helm would do better. */
static bool is_outage(const GError *error)
{
	return !error_is(error, CHARTFS_ERROR_TOO_LARGE) &&
	       !error_is(error, CHARTFS_ERROR_INVALID) &&
	       !error_is(error, CHARTFS_ERROR_IO);
}

/* Leaves the origin alone for the wish's time to live. */
static void note_outage(const struct query *query, const struct record *record,
			const GError *cause)
{
	const struct cached_selection selection = { query->spec,
						    g_get_real_time(), true };

	log_warning("serving %s %s from the cache: %s", record->name,
		    record->version, cause->message);
	chart_db_put_selection(query->job.cache, record, &selection);
}

static struct single_flight *begin_flight(const struct query *query,
					  GError **error)
{
	g_autofree char *key =
		g_strjoin("\n", "wish", query->source->key.text,
			  query->request->name, query->spec, NULL);

	return single_flight_begin(&query->job, key, error);
}

static struct resolution *consult(const struct query *query, GError **error)
{
	g_autoptr(single_flight_t) flight = begin_flight(query, error);
	if (!flight)
		return NULL;

	GError *cause = NULL;
	struct resolution *resolution =
		query->rechecking ? NULL : recall(query);
	if (!resolution)
		resolution = upstream_resolve(query, &cause);
	if (!resolution) {
		single_flight_fail(flight, cause);
		g_propagate_error(error, cause);
	}
	return resolution;
}

static struct resolution *resolve_miss(const struct query *query,
				       GError **error)
{
	const struct job *job = &query->job;
	g_autoptr(record_t) record = find_fallback(query);
	g_autoptr(resolution_t) fallback =
		record ? query_serve(query, record, FROM_CACHE) : NULL;

	if (job->offline && !fallback)
		return fail_null(error, CHARTFS_ERROR_UNAVAILABLE,
				 "%s of %s is not cached, and chartfs is "
				 "offline",
				 query->label, query->source->shown);
	if (job->offline)
		return g_steal_pointer(&fallback);
	if (!fallback)
		return consult(query, error);

	struct query hasty = *query;
	int64_t now = g_get_monotonic_time();
	hasty.job.deadline =
		now + MIN(STALE_FALLBACK_TIMEOUT, (job->deadline - now) / 2);

	g_autoptr(GError) cause = NULL;
	struct resolution *resolution = consult(&hasty, &cause);
	if (resolution)
		return resolution;
	if (!is_outage(cause)) {
		g_propagate_error(error, g_steal_pointer(&cause));
		return NULL;
	}

	note_outage(query, record, cause);
	fallback->provenance = FROM_STALE_CACHE;
	if (error_is(cause, CHARTFS_ERROR_TIMEOUT))
		fallback->follow_ups |= FOLLOW_UP_RETRY;
	return g_steal_pointer(&fallback);
}

static struct resolution *resolve_published(const struct job *job,
					    const struct request *request,
					    GError **error)
{
	g_autoptr(query_t) query = query_new(job, request, error);
	if (!query)
		return NULL;

	struct resolution *resolution = recall(query);
	if (!resolution)
		resolution = adopt(query);
	return resolution ? resolution : resolve_miss(query, error);
}

/* The mirror is what is cached: refs move, and the git code follows them. */
static struct resolution *resolve_git(const struct job *job,
				      const struct request *request,
				      GError **error)
{
	struct git_chart chart = { 0 };
	if (!git_chart_get(job, request, &chart, error))
		return NULL;

	const struct record record = {
		.version = chart.selected,
		.file_name = chart.file_name,
		.digest = digest_of_bytes(chart.archive),
	};
	struct resolution *resolution =
		resolution_new(&record, chart.stale    ? FROM_STALE_CACHE
					: chart.cached ? FROM_CACHE
						       : FROM_ORIGIN);
	resolution->archive = g_bytes_ref(chart.archive);
	git_chart_clear(&chart);
	return resolution;
}

struct resolution *resolve_chart(const struct job *job,
				 const struct request *request, GError **error)
{
	enum url_kind kind = url_kind(request->repository ?: "");
	if (kind == URL_UNSUPPORTED) {
		g_autofree char *shown = url_redact(request->repository ?: "");
		return fail_null(error, CHARTFS_ERROR_INVALID,
				 "\"%.200s\" is not an http, https, oci or "
				 "git+ repository",
				 shown);
	}

	return kind == URL_GIT ? resolve_git(job, request, error)
			       : resolve_published(job, request, error);
}

/*
 * Moving the time on first makes one process the only one to recheck, and
 * keeps a failing origin from being asked by every build.
 */
static bool claim_recheck(const struct query *query,
			  const struct record *record,
			  struct cached_selection selection)
{
	int64_t since = selection.checked;

	if (is_fresh(query, &selection))
		return false;
	selection.checked = g_get_real_time();
	return chart_db_renew(query->job.cache, record, &selection, since);
}

static struct resolution *ask_again(struct query *query, bool decl)
{
	struct cached_selection selection;
	g_autoptr(record_t) record = query_recall(query, &selection);
	if (!record || (decl && !claim_recheck(query, record, selection)))
		return NULL;

	query->rechecking = true;
	query->not_before = MAX(query->not_before,
				query->started - query->job.config->pinned_ttl);

	g_autoptr(GError) cause = NULL;
	struct resolution *resolution = consult(query, &cause);
	if (!resolution)
		note_outage(query, record, cause);
	return resolution;
}

static void tidy_up(const struct query *query,
		    const struct resolution *resolution)
{
	const struct job *job = &query->job;
	g_autoptr(GError) error = NULL;

	if (resolution->follow_ups & FOLLOW_UP_SHARE) {
		const struct shared_key key =
			query_shared_key(query, resolution->selected);
		shared_registry_put(job, &key, resolution->file_name,
				    resolution->archive);
	}
	if ((resolution->follow_ups & FOLLOW_UP_TRIM) &&
	    !quota_trim(job->cache, job->config->max_size, &error))
		log_warning("%s", error->message);
}

void resolve_follow_up(const struct job *job, const struct request *request,
		       const struct resolution *resolution)
{
	g_autoptr(query_t) query = query_new(job, request, NULL);
	if (!query)
		return;

	tidy_up(query, resolution);
	if (!(resolution->follow_ups & (FOLLOW_UP_RECHECK | FOLLOW_UP_RETRY)))
		return;

	g_autoptr(resolution_t) later =
		ask_again(query, !(resolution->follow_ups & FOLLOW_UP_RETRY));
	if (later)
		tidy_up(query, later);
}
