/* Turns the outcome of a request into health records, and their pauses. */
#include "fetch/worker/http/origin_health_private.h"

#include "base/config.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/metrics.h"
#include "fetch/worker/common/progress.h"
#include "fetch/worker/common/single_flight.h"
#include "fetch/worker/http/health_gauge.h"

/* When this many URLs fail in a row, the others are taken to fail too. */
#define FAILING_URLS 3

struct failure {
	enum health_state state;
	const char
		*reason; /* never a library's text, which may quote a secret */
	int64_t waited;
	int64_t retry_after;
	bool ongoing; /* the attempt has not ended */
};

/* The shared registry is only a short cut, so it gets less patience. */
static bool is_optional(const struct origin_health *health)
{
	return health->attempt->request->optional;
}

/* The first pause, doubled for each further failure. */
static int64_t backoff(const struct origin_health *health, unsigned failures)
{
	int64_t pause = is_optional(health)
				? SHARED_REGISTRY_BACKOFF
				: health->job->config->origin_backoff;

	for (unsigned i = 1; i < failures && pause && pause < LONGEST_PAUSE;
	     i++)
		pause = MIN(2 * pause, LONGEST_PAUSE);
	return pause;
}

/* When the pause that record calls for ends; 0 if it calls for none. */
static int64_t end_of_pause(const struct origin_health *health,
			    const struct health_record *record,
			    int64_t retry_after)
{
	int64_t now = g_get_real_time();
	unsigned failures = record->failures;

	if (retry_after)
		return now + MAX(MIN(retry_after, LONGEST_RETRY_AFTER),
				 failures > 1 ? backoff(health, failures) : 0);
	if (is_optional(health))
		return now + backoff(health, failures);

	if (record->state == HEALTH_FAILING &&
	    record->scope == HEALTH_OF_CREDENTIAL) {
		if (failures < FAILING_URLS)
			return 0;
		failures -= FAILING_URLS - 1;
	}
	/* An early probe shows whether just one request or one URL was slow. */
	if (failure_is_slow(record->state, record->waited) && --failures == 0)
		return now;
	return now + backoff(health, failures);
}

/*
 * Whether old, a pause in force, stays as it is. Requests that were sent
 * together count as one failure.
 */
static bool outweighs(const struct origin_health *health,
		      const struct health_record *old,
		      const struct failure *failure)
{
	int64_t now = g_get_real_time();

	if (old->until <= now)
		return false;
	if (old->state == HEALTH_THROTTLED)
		return old->until >= now + failure->retry_after;
	return failure->state != HEALTH_THROTTLED &&
	       (!health->is_probe || failure->ongoing);
}

/* Returns whether it has begun a pause where there was none. */
static bool save_failure(const struct origin_health *health,
			 enum health_scope scope, const struct failure *failure)
{
	const struct cache *cache = health->job->cache;
	autofd int lock G_GNUC_UNUSED = health_records_lock(cache);
	g_autoptr(health_record_t) old = origin_health_load(health, scope);
	bool alike = old && old->state == failure->state;

	/* Only a probe's end makes a silence a further failure. */
	if (alike && failure->state == HEALTH_SILENT &&
	    (!health->is_probe || failure->ongoing)) {
		if (failure->waited <= old->waited)
			return false;
		old->waited = failure->waited;
		health_records_save(cache, &health->keys[scope], old);
		return false;
	}
	if (old && outweighs(health, old, failure))
		return false;

	struct health_record record = {
		.origin = health->origin,
		.reason = (char *)failure->reason,
		.state = failure->state,
		.scope = scope,
		.step = health->failed_step,
		.proxied = health->proxied,
		.failures = alike ? old->failures + 1 : 1,
		.waited = failure->waited,
		.since = old ? old->since : g_get_real_time(),
	};
	record.until = end_of_pause(health, &record, failure->retry_after);
	record.expires =
		MAX(record.until, g_get_real_time()) + HEALTH_RECORD_LIFETIME;
	health_records_save(cache, &health->keys[scope], &record);
	return record.until && !(old && old->until);
}

/* One URL that fails again and again says nothing about the others. */
static bool counts_against_others(const struct origin_health *health)
{
	g_autoptr(health_record_t) own =
		origin_health_load(health, HEALTH_OF_URL);
	g_autoptr(health_record_t) others =
		origin_health_load(health, HEALTH_OF_CREDENTIAL);

	return !own || own->state != HEALTH_FAILING ||
	       (others && others->until);
}

static bool is_blamed(const struct origin_health *health,
		      enum health_scope scope, enum health_state state)
{
	bool probes_url =
		health->is_probe && health->probed_scope == HEALTH_OF_URL;

	if (scope == HEALTH_OF_URL)
		return state == HEALTH_SILENT || state == HEALTH_FAILING;
	if (scope == HEALTH_OF_CREDENTIAL)
		return state == HEALTH_THROTTLED ||
		       (state == HEALTH_FAILING &&
			counts_against_others(health));
	return state == HEALTH_UNREACHABLE ||
	       (state == HEALTH_SILENT && !probes_url);
}

/* Returns whether it has removed a record. */
static bool forget(const struct origin_health *health, enum health_scope scope)
{
	g_autoptr(health_record_t) record = origin_health_load(health, scope);

	/* A request that was already under way does not end a Retry-After. */
	if (!record || (record->state == HEALTH_THROTTLED &&
			record->until > g_get_real_time()))
		return false;
	health_records_remove(health->job->cache, &health->keys[scope]);
	return true;
}

static void record_failure(const struct origin_health *health,
			   const struct failure *failure)
{
	bool answered = failure->state == HEALTH_FAILING ||
			failure->state == HEALTH_THROTTLED;
	bool changed = false;

	/* The URL's record comes last, since is_blamed() reads the old one. */
	for (int scope = HEALTH_SCOPE_COUNT - 1; scope >= 0; scope--) {
		bool probed = health->is_probe && !failure->ongoing &&
			      (int)health->probed_scope == scope;

		if (is_blamed(health, scope, failure->state))
			changed |= save_failure(health, scope, failure);
		else if (probed || (answered && scope != HEALTH_OF_CREDENTIAL))
			changed |= forget(health, scope);
	}
	health_gauge_update(health->job->cache, changed);
}

/* A registry's challenge says nothing of how it will treat the credential. */
static void record_answer(const struct origin_health *health, bool is_challenge)
{
	bool changed = forget(health, HEALTH_OF_ORIGIN);

	changed |= forget(health, HEALTH_OF_URL);
	if (!is_challenge || health->is_probe)
		changed |= forget(health, HEALTH_OF_CREDENTIAL);
	if (metrics_get(METRIC_UNHEALTHY_ORIGINS) > 0)
		health_gauge_update(health->job->cache, changed);
}

static bool is_noticeable(const struct origin_health *health, int64_t silence)
{
	return silence > 0 &&
	       silence >= MIN(NOTICEABLE_SILENCE, health->patience / 2);
}

static void record_silence(const struct origin_health *health, int64_t silence,
			   bool ongoing)
{
	record_failure(health, &(struct failure){ HEALTH_SILENT, "no answer",
						  silence, 0, ongoing });
}

/* Returns whether there was a report. */
static bool withdraw_silence(struct origin_health *health)
{
	if (!health->reported_silence && !health->known_silence)
		return false;
	health->reported_silence = 0;
	health->known_silence = 0;
	single_flight_report_silence(0);
	return true;
}

/* Moves the attempt's deadline to when this silence will be too long. */
static void limit_silence(struct origin_health *health, int64_t silence)
{
	const struct job *job = health->job;
	int64_t end = g_get_monotonic_time() - silence + job->max_silence;

	if (job->max_silence)
		health->attempting.deadline = MIN(job->deadline, end);
}

static void watch_silence(void *data, int64_t silence)
{
	struct origin_health *health = data;
	bool has_moved = silence < health->silence;

	limit_silence(health, silence);
	health->silence = silence;
	health->longest_silence = MAX(health->longest_silence, silence);
	if (has_moved) {
		/* A probe's verdict waits for the end of the body. */
		if (withdraw_silence(health) && !health->is_probe)
			record_answer(health, true);
	} else if (is_noticeable(health, silence - health->reported_silence)) {
		health->reported_silence = silence;
		single_flight_report_silence(
			MAX(silence, health->known_silence));
		record_silence(health, silence, true);
	}
}

struct http_response *origin_health_attempt(struct origin_health *health,
					    GError **error)
{
	struct http_attempt *attempt = health->attempt;

	health->attempting = *health->job;
	health->silence = 0;
	health->longest_silence = 0;
	attempt->watch = watch_silence;
	attempt->watch_data = health;
	/* Less patient jobs must not queue behind this one. */
	if (health->known_silence)
		single_flight_report_silence(health->known_silence);

	struct http_response *response =
		http_attempt_run(&health->attempting, attempt, error);
	withdraw_silence(health);
	return response;
}

static void record_response(const struct origin_health *health,
			    const struct http_response *response)
{
	g_autofree char *reason = g_strdup_printf("HTTP %ld", response->status);
	struct failure failure = { HEALTH_FAILING, reason,
				   health->longest_silence, 0, false };

	if (http_response_throttles(response)) {
		failure.state = HEALTH_THROTTLED;
		failure.retry_after = http_response_retry_after(response);
	}
	if (http_response_is_transient(response))
		record_failure(health, &failure);
	else
		record_answer(health, response->status == HTTP_UNAUTHORIZED);
}

void origin_health_record(struct origin_health *health,
			  const struct http_response *response,
			  const GError *error)
{
	const struct http_attempt *attempt = health->attempt;
	bool timed_out = error_is(error, CHARTFS_ERROR_TIMEOUT);
	bool was_arriving = job_was_interrupted(health->job);
	struct failure failure = { HEALTH_FAILING, "the connection broke",
				   health->longest_silence, 0, false };

	health->failed_step = error_step(error);
	if (response) {
		record_response(health, response);
	} else if (attempt->retry_class == RETRY_UNREACHABLE) {
		failure.state = HEALTH_UNREACHABLE;
		failure.reason = "cannot connect";
		record_failure(health, &failure);
	} else if (attempt->retry_class == RETRY_CUT) {
		record_failure(health, &failure);
	} else if (timed_out && !was_arriving &&
		   is_noticeable(health, attempt->silence)) {
		record_silence(health, attempt->silence, false);
	} else if (timed_out && is_optional(health) && attempt->silence) {
		failure.reason = "too slow";
		record_failure(health, &failure);
	} else if (health->is_probe) {
		/* Whatever went wrong, the origin did not keep it waiting. */
		record_answer(health, false);
	}
}

void origin_health_probe(struct origin_health *health, enum health_scope scope)
{
	health->is_probe = true;
	health->probed_scope = scope;

	g_autoptr(GError) error = NULL;
	g_autoptr(http_response_t) response =
		origin_health_attempt(health, &error);
	origin_health_record(health, response, error);
}
