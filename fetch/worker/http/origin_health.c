#include "fetch/worker/http/origin_health.h"

#include "base/config.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/metrics.h"
#include "base/timing.h"
#include "fetch/worker/common/progress.h"
#include "fetch/worker/common/single_flight.h"
#include "fetch/worker/http/probe.h"

/* When this many URLs fail in a row, the others are taken to fail too. */
#define FAILING_URLS 3

struct origin_health {
	const struct job *job;
	struct http_attempt *attempt;
	char *origin;
	bool proxied;
	struct digest keys[HEALTH_SCOPE_COUNT];
	int64_t patience;	    /* how long the caller would wait */
	bool was_failing;	    /* before this request */
	struct single_flight *turn; /* held while it tries for everyone */
	int64_t known_silence; /* that others have met, and nothing has ended */
	int64_t silence;       /* when it was last watched */
	int64_t longest_silence;     /* of the latest attempt */
	int64_t reported_silence;    /* by this attempt; 0 if none */
	enum fetch_step failed_step; /* of the latest attempt */
	bool is_probe;
	enum health_scope probed_scope;
};

struct failure {
	enum health_state state;
	const char
		*reason; /* never a library's text, which may quote a secret */
	int64_t waited;
	int64_t retry_after;
	bool ongoing; /* the attempt has not ended */
};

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

static struct health_record *load(const struct origin_health *health,
				  enum health_scope scope)
{
	return health_records_load(health->job->cache, &health->keys[scope]);
}

static void update_gauge(const struct cache *cache)
{
	g_autoptr(GPtrArray) records = health_records_list(cache);
	g_autoptr(GHashTable) origins =
		g_hash_table_new(g_str_hash, g_str_equal);

	for (unsigned i = 0; i < records->len; i++) {
		const struct health_record *record = records->pdata[i];

		if (record->state != HEALTH_MISSING)
			g_hash_table_add(origins, record->origin);
	}
	metrics_set(METRIC_UNHEALTHY_ORIGINS, g_hash_table_size(origins));
}

/* --- Before a request --- */

static bool is_slow(enum health_state state, int64_t waited)
{
	return state == HEALTH_SILENT ||
	       (state != HEALTH_THROTTLED && waited >= SLOW_FAILURE);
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
	return is_slow(record->state, record->waited) ? PROBE : SEND_ALONE;
}

/* The record with the severest verdict, or NULL if none holds the request. */
static struct health_record *find_obstacle(struct origin_health *health,
					   enum verdict *verdict)
{
	struct health_record *obstacle = NULL;

	*verdict = SEND;
	for (enum health_scope scope = 0; scope < HEALTH_SCOPE_COUNT; scope++) {
		g_autoptr(health_record_t) record = load(health, scope);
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
	g_autoptr(health_record_t) record = load(health, scope);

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
	update_gauge(health->job->cache);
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

/* --- After a request --- */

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
	if (is_slow(record->state, record->waited) && --failures == 0)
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

static void save_failure(const struct origin_health *health,
			 enum health_scope scope, const struct failure *failure)
{
	const struct cache *cache = health->job->cache;
	autofd int lock G_GNUC_UNUSED = health_records_lock(cache);
	g_autoptr(health_record_t) old = load(health, scope);
	bool alike = old && old->state == failure->state;

	/* Only a probe's end makes a silence a further failure. */
	if (alike && failure->state == HEALTH_SILENT &&
	    (!health->is_probe || failure->ongoing)) {
		if (failure->waited <= old->waited)
			return;
		old->waited = failure->waited;
		health_records_save(cache, &health->keys[scope], old);
		return;
	}
	if (old && outweighs(health, old, failure))
		return;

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
}

/* One URL that fails again and again says nothing about the others. */
static bool counts_against_others(const struct origin_health *health)
{
	g_autoptr(health_record_t) own = load(health, HEALTH_OF_URL);
	g_autoptr(health_record_t) others = load(health, HEALTH_OF_CREDENTIAL);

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

static void forget(const struct origin_health *health, enum health_scope scope)
{
	g_autoptr(health_record_t) record = load(health, scope);

	/* A request that was already under way does not end a Retry-After. */
	if (record && (record->state != HEALTH_THROTTLED ||
		       record->until <= g_get_real_time()))
		health_records_remove(health->job->cache, &health->keys[scope]);
}

static void record_failure(const struct origin_health *health,
			   const struct failure *failure)
{
	bool answered = failure->state == HEALTH_FAILING ||
			failure->state == HEALTH_THROTTLED;

	/* The URL's record comes last, since is_blamed() reads the old one. */
	for (int scope = HEALTH_SCOPE_COUNT - 1; scope >= 0; scope--) {
		bool probed = health->is_probe && !failure->ongoing &&
			      (int)health->probed_scope == scope;

		if (is_blamed(health, scope, failure->state))
			save_failure(health, scope, failure);
		else if (probed || (answered && scope != HEALTH_OF_CREDENTIAL))
			forget(health, scope);
	}
	update_gauge(health->job->cache);
}

/* A registry's challenge says nothing of how it will treat the credential. */
static void record_answer(const struct origin_health *health, bool is_challenge)
{
	forget(health, HEALTH_OF_ORIGIN);
	forget(health, HEALTH_OF_URL);
	if (!is_challenge || health->is_probe)
		forget(health, HEALTH_OF_CREDENTIAL);
	if (metrics_get(METRIC_UNHEALTHY_ORIGINS) > 0)
		update_gauge(health->job->cache);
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

static void watch_silence(void *data, int64_t silence)
{
	struct origin_health *health = data;
	bool has_moved = silence < health->silence;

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

	health->silence = 0;
	health->longest_silence = 0;
	attempt->watch = watch_silence;
	attempt->watch_data = health;
	/* Less patient jobs must not queue behind this one. */
	if (health->known_silence)
		single_flight_report_silence(health->known_silence);

	struct http_response *response =
		http_attempt_run(health->job, attempt, error);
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
