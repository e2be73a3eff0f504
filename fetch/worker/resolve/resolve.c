/* When the cache may answer, when the origin must, and what if it does not. */
#include "fetch/worker/resolve/resolve.h"

#include "base/error.h"
#include "base/log.h"
#include "base/version.h"
#include "fetch/worker/common/single_flight.h"
#include "fetch/worker/resolve/git_chart.h"
#include "fetch/worker/resolve/upstream.h"

/* How long a build waits for an origin when the cache could stand in. */
#define PATIENCE (5 * G_TIME_SPAN_SECOND)

/* Whether the origin was asked lately enough. */
static bool is_fresh(const struct lookup *lookup, const struct choice *choice)
{
	const struct config *config = lookup->job.config;

	if (lookup->pinned)
		return lookup_is_digest(lookup) ||
		       cache_is_fresh(choice->checked, config->pinned_ttl);
	return choice->checked >= lookup->not_before &&
	       choice->checked <= g_get_real_time();
}

static struct resolution *serve_choice(const struct lookup *lookup,
				       const struct record *record,
				       const struct choice *choice)
{
	bool online = !lookup->job.offline;
	bool due = online && !is_fresh(lookup, choice);
	if (due && !lookup->pinned)
		return NULL;

	struct resolution *resolution = lookup_serve(
		lookup, record,
		choice->stale && online ? FROM_STALE_CACHE : FROM_CACHE);
	if (resolution && due)
		resolution->chores |= CHORE_RECHECK;
	return resolution;
}

/* The warm path: one read of the catalog, and no write. */
static struct resolution *recall(const struct lookup *lookup)
{
	struct choice choice;
	g_autoptr(record_t) record = lookup_recall(lookup, &choice);

	return record ? serve_choice(lookup, record, &choice) : NULL;
}

/* What a wish that is new to the cache would come to, by what it knows. */
static struct record *guess(const struct lookup *lookup)
{
	g_autofree char *version = origin_guess(lookup);

	if (version)
		return lookup_find(lookup, version);
	return lookup->pinned ? lookup_find(lookup, lookup->request->version)
			      : NULL;
}

/* A cached version, under another rule or spelling, needs no request. */
static struct resolution *adopt(const struct lookup *lookup)
{
	g_autoptr(record_t) record = lookup->pinned ? guess(lookup) : NULL;
	if (!record)
		return NULL;

	const struct choice choice = { lookup->wish, record->confirmed, false };
	struct resolution *resolution = serve_choice(lookup, record, &choice);
	if (resolution)
		catalog_put_choice(lookup->job.cache, record, &choice);
	return resolution;
}

/* Another spelling of a pinned version, which no index lists any more. */
static struct record *find_equal(const struct lookup *lookup)
{
	if (!lookup->pinned || lookup->source->kind == URL_OCI)
		return NULL;

	g_autoptr(GPtrArray) records =
		catalog_versions(lookup->job.cache, lookup->source->key.text,
				 lookup->request->name);
	for (unsigned i = 0; i < records->len; i++) {
		const struct record *record = records->pdata[i];

		if (version_compare(record->version,
				    lookup->request->version) == 0 &&
		    lookup_is_met_by(lookup, record->version))
			return lookup_find(lookup, record->version);
	}
	return NULL;
}

/*
 * What stands in for a failed origin. For a range that is never just any
 * cached version that fits, which could silently be a downgrade.
 */
static struct record *find_reserve(const struct lookup *lookup)
{
	struct choice choice;
	struct record *record = lookup_recall(lookup, &choice);

	if (!record)
		record = guess(lookup);
	return record ? record : find_equal(lookup);
}

/* Past one of our own limits or on a local fault, helm would do better. */
static bool is_outage(const GError *error)
{
	return !error_is(error, CHARTFS_ERROR_TOO_LARGE) &&
	       !error_is(error, CHARTFS_ERROR_INVALID) &&
	       !error_is(error, CHARTFS_ERROR_IO);
}

/* Leaves the origin alone for the wish's time to live. */
static void note_outage(const struct lookup *lookup,
			const struct record *record, const GError *cause)
{
	const struct choice choice = { lookup->wish, g_get_real_time(), true };

	log_warning("serving %s %s from the cache: %s", record->name,
		    record->version, cause->message);
	catalog_put_choice(lookup->job.cache, record, &choice);
}

static struct flight *begin_flight(const struct lookup *lookup, GError **error)
{
	g_autofree char *key =
		g_strjoin("\n", "wish", lookup->source->key.text,
			  lookup->request->name, lookup->wish, NULL);

	return flight_begin(&lookup->job, key, error);
}

static struct resolution *consult(const struct lookup *lookup, GError **error)
{
	g_autoptr(flight_t) flight = begin_flight(lookup, error);
	if (!flight)
		return NULL;

	GError *cause = NULL;
	struct resolution *resolution =
		lookup->rechecking ? NULL : recall(lookup);
	if (!resolution)
		resolution = origin_resolve(lookup, &cause);
	if (!resolution) {
		flight_fail(flight, cause);
		g_propagate_error(error, cause);
	}
	return resolution;
}

static struct resolution *resolve_miss(const struct lookup *lookup,
				       GError **error)
{
	const struct job *job = &lookup->job;
	g_autoptr(record_t) record = find_reserve(lookup);
	g_autoptr(resolution_t) reserve =
		record ? lookup_serve(lookup, record, FROM_CACHE) : NULL;

	if (job->offline && !reserve)
		return fail_null(error, CHARTFS_ERROR_UNAVAILABLE,
				 "%s of %s is not cached, and chartfs is "
				 "offline",
				 lookup->label, lookup->source->shown);
	if (job->offline)
		return g_steal_pointer(&reserve);
	if (!reserve)
		return consult(lookup, error);

	struct lookup hasty = *lookup;
	int64_t now = g_get_monotonic_time();
	hasty.job.deadline = now + MIN(PATIENCE, (job->deadline - now) / 2);

	g_autoptr(GError) cause = NULL;
	struct resolution *resolution = consult(&hasty, &cause);
	if (resolution)
		return resolution;
	if (!is_outage(cause)) {
		g_propagate_error(error, g_steal_pointer(&cause));
		return NULL;
	}

	note_outage(lookup, record, cause);
	reserve->provenance = FROM_STALE_CACHE;
	if (error_is(cause, CHARTFS_ERROR_TIMEOUT))
		reserve->chores |= CHORE_RETRY;
	return g_steal_pointer(&reserve);
}

static struct resolution *resolve_published(const struct job *job,
					    const struct request *request,
					    GError **error)
{
	g_autoptr(lookup_t) lookup = lookup_new(job, request, error);
	if (!lookup)
		return NULL;

	struct resolution *resolution = recall(lookup);
	if (!resolution)
		resolution = adopt(lookup);
	return resolution ? resolution : resolve_miss(lookup, error);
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
static bool claim_recheck(const struct lookup *lookup,
			  const struct record *record, struct choice choice)
{
	int64_t since = choice.checked;

	if (is_fresh(lookup, &choice))
		return false;
	choice.checked = g_get_real_time();
	return catalog_renew(lookup->job.cache, record, &choice, since);
}

static struct resolution *ask_again(struct lookup *lookup, bool claim)
{
	struct choice choice;
	g_autoptr(record_t) record = lookup_recall(lookup, &choice);
	if (!record || (claim && !claim_recheck(lookup, record, choice)))
		return NULL;

	lookup->rechecking = true;
	lookup->not_before =
		MAX(lookup->not_before,
		    lookup->started - lookup->job.config->pinned_ttl);

	g_autoptr(GError) cause = NULL;
	struct resolution *resolution = consult(lookup, &cause);
	if (!resolution)
		note_outage(lookup, record, cause);
	return resolution;
}

static void tidy_up(const struct lookup *lookup,
		    const struct resolution *resolution)
{
	const struct job *job = &lookup->job;
	g_autoptr(GError) error = NULL;

	if (resolution->chores & CHORE_SHARE) {
		const struct shared_key key =
			lookup_shared_key(lookup, resolution->selected);
		shared_put(job, &key, resolution->file_name,
			   resolution->archive);
	}
	if ((resolution->chores & CHORE_TRIM) &&
	    !cache_trim(job->cache, job->config->max_size, &error))
		log_warning("%s", error->message);
}

void resolve_follow_up(const struct job *job, const struct request *request,
		       const struct resolution *resolution)
{
	g_autoptr(lookup_t) lookup = lookup_new(job, request, NULL);
	if (!lookup)
		return;

	tidy_up(lookup, resolution);
	if (!(resolution->chores & (CHORE_RECHECK | CHORE_RETRY)))
		return;

	g_autoptr(resolution_t) later =
		ask_again(lookup, !(resolution->chores & CHORE_RETRY));
	if (later)
		tidy_up(lookup, later);
}
