#include "fetch/worker/http/origin_health_private.h"

#include "base/config.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/metrics.h"
#include "base/timing.h"
#include "fetch/worker/common/progress.h"
#include "fetch/worker/common/single_flight.h"
#include "fetch/worker/http/health_gauge.h"
#include "fetch/worker/http/probe.h"

/* What a record means for a request, from the mildest. */
enum verdict {
	SEND,
	SEND_ALONE, /* the pause is over, and another failure would be quick */
	PROBE,	    /* the pause is over, but another failure would be slow */
	PAUSE,
};

struct origin_health *origin_health_new(const struct job *job,
					struct http_attempt *attempt)
{
	struct origin_health *health = g_new0(struct origin_health, 1);
	const struct credential *credential = attempt->request->credential;
	g_autofree char *authority = url_authority(attempt->url);
	const char *proxy = attempt->proxy;
	g_autofree char *url = url_format(attempt->url);
	struct digest *keys = health->keys;

	health->job = job;
	health->attempt = attempt;
	health->origin =
		g_strconcat(attempt->url->scheme, "://", authority, NULL);
	health->proxied = proxy != NULL;
	health->patience = job_patience(job);
	/* A push has longer to move its archive, but not to be answered. */
	if (attempt->request->optional)
		health->patience =
			MIN(health->patience, job->config->shared_timeout);

	/* A handshake can fail for one client certificate and not for another.
	 */
	keys[HEALTH_OF_ORIGIN] =
		cache_key(job->salt, health->origin, proxy ?: "",
			  attempt->tls.cert_file ?: "", NULL);
	keys[HEALTH_OF_CREDENTIAL] = cache_key(
		digest_hex(&keys[HEALTH_OF_ORIGIN]).text,
		credential && credential->scope ? credential->scope : "", NULL);
	/* A registry may send its challenge promptly, and then hang. */
	keys[HEALTH_OF_URL] =
		cache_key(digest_hex(&keys[HEALTH_OF_CREDENTIAL]).text, url,
			  attempt->authorization ? "authorized" : "", NULL);
	return health;
}

void origin_health_free(struct origin_health *health)
{
	single_flight_end(health->turn);
	g_free(health->origin);
	g_free(health);
}

static enum verdict judge(const struct origin_health *health,
			  const struct health_record *record)
{
	if (!record || !record->until)
		return SEND;
	/* The origin may be merely slow, and this caller can wait longer. */
	if (record->state == HEALTH_SILENT &&
	    !silence_exhausts(record->waited, health->patience))
		return SEND;
	if (g_get_real_time() < record->until)
		return PAUSE;
	if (failure_is_slow(record->state, record->waited) && probe_can_start())
		return PROBE;
	return SEND_ALONE;
}

/* The record with the severest verdict, or NULL if none holds the request. */
static struct health_record *find_obstacle(struct origin_health *health,
					   enum verdict *verdict)
{
	struct health_record *obstacle = NULL;

	*verdict = SEND;
	for (enum health_scope scope = 0; scope < HEALTH_SCOPE_COUNT; scope++) {
		g_autoptr(health_record_t) record =
			origin_health_load(health, scope);
		enum verdict own = judge(health, record);

		if (record && record->state == HEALTH_SILENT)
			health->known_silence =
				MAX(health->known_silence, record->waited);
		else if (record)
			health->was_failing = true;
		if (own > *verdict) {
			health_record_free(obstacle);
			obstacle = g_steal_pointer(&record);
			obstacle->scope = scope;
			*verdict = own;
		}
	}
	return obstacle;
}

static bool take_turn(struct origin_health *health, enum health_scope scope,
		      GError **error)
{
	health->turn = single_flight_begin(
		health->job, digest_hex(&health->keys[scope]).text, error);
	return health->turn != NULL;
}

/* Extends the pause for as long as a probe can take, unless another has. */
static bool claim_probe(const struct origin_health *health,
			enum health_scope scope)
{
	const struct job *job = health->job;
	autofd int lock G_GNUC_UNUSED = health_records_lock(job->cache);
	g_autoptr(health_record_t) record = origin_health_load(health, scope);

	if (judge(health, record) != PROBE)
		return false;
	record->probed = g_get_real_time();
	record->until = record->probed + job->config->deadline + PROBE_WAIT;
	record->expires = record->until + HEALTH_RECORD_LIFETIME;
	health_records_save(job->cache, &health->keys[scope], record);
	return true;
}

/* Sleeps a little and returns true, if the pause may be about to end. */
static bool await_end_of_pause(const struct origin_health *health,
			       const struct health_record *record)
{
	int64_t end = record->state == HEALTH_THROTTLED
			      ? record->until
			      : record->probed +
					MIN(PROBE_WAIT, health->patience / 2);
	int64_t left = end - g_get_real_time();

	if (left <= 0 || left > RETRY_AFTER_WAIT ||
	    g_get_monotonic_time() + left >= job_deadline(health->job))
		return false;
	g_usleep(MIN(left, LOCK_SLOWEST_POLL));
	return true;
}

static bool skip(const struct origin_health *health,
		 const struct health_record *record, GError **error)
{
	int64_t left = MAX(record->until - g_get_real_time(), 0);

	metrics_add(METRIC_SKIPPED_REQUESTS, 1);
	health_gauge_update(health->job->cache,
			    metrics_get(METRIC_UNHEALTHY_ORIGINS) == 0);
	error_set(error, CHARTFS_ERROR_UNAVAILABLE,
		  "skipped, since the origin is %s (%s); it is asked again "
		  "within %" G_GINT64_FORMAT " s",
		  health_state_name(record->state), record->reason,
		  left / G_TIME_SPAN_SECOND + 1);
	error_set_step(error, record->step, NULL);
	return false;
}

bool origin_health_admit(struct origin_health *health, GError **error)
{
	if (job_is_diagnosis(health->job))
		return true;
	for (bool probed = false;;) {
		enum verdict verdict;
		g_autoptr(health_record_t) record =
			find_obstacle(health, &verdict);

		if (verdict == SEND_ALONE && health->turn)
			return true;
		g_clear_pointer(&health->turn, single_flight_end);
		if (verdict == SEND)
			return true;

		if (verdict == SEND_ALONE) {
			if (!take_turn(health, record->scope, error))
				return false;
		} else if (verdict == PROBE && !probed) {
			if (claim_probe(health, record->scope))
				probe_start(health->job, health->attempt,
					    record->scope);
			probed = true;
		} else if (!await_end_of_pause(health, record)) {
			/* A pause may have ended since it was judged. */
			if (judge(health, record) != SEND_ALONE)
				return skip(health, record, error);
		}
	}
}

bool origin_health_may_retry(struct origin_health *health)
{
	if (health->was_failing || health->longest_silence >= SLOW_FAILURE)
		return false;
	if (health->turn)
		return true;
	if (!take_turn(health, HEALTH_OF_CREDENTIAL, NULL))
		return false;

	/* The previous holder has recorded it if its retries did not help. */
	enum verdict verdict;
	health_record_free(find_obstacle(health, &verdict));
	return !health->was_failing;
}
