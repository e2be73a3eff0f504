#include "fetch/client/engine.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/metrics.h"
#include "base/timing.h"
#include "base/url.h"
#include "fetch/client/dispatcher.h"
#include "fetch/client/fetch_call.h"
#include "index/cache.h"

#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <unistd.h>

#define MAX_FAILURES 32

struct engine {
	char *cache;
	char *config_path;
	bool offline;
	bool ambient_credentials;
	int metrics;
	struct dispatcher *dispatcher;

	pthread_mutex_t lock; /* guards the rest, and the errands' waiters */
	struct config *config;
	unsigned reloads;
	GHashTable *fetches; /* by key */
	GQueue failures;     /* struct activity *, the oldest first */
};

/* A fetch under way, on behalf of all who made an equal request meanwhile. */
struct engine_fetch {
	struct engine *engine;
	GBytes *key;
	struct request *request;
	GPtrArray *known; /* the charts that the worker may point at */
	GArray *waiters;  /* struct waiter */
	int64_t started;  /* by g_get_real_time() */
	int64_t started_monotonic;
};

struct waiter {
	fetch_callback *done;
	void *data;
};

struct caller {
	call_callback *done;
	void *data;
};

static void activity_free(void *data)
{
	struct activity *activity = data;

	g_free(activity->source);
	g_free(activity->chart);
	g_free(activity->version);
	g_clear_error(&activity->error);
	g_free(activity);
}

static struct activity *activity_copy(const struct activity *activity)
{
	struct activity *copy = g_memdup2(activity, sizeof(*activity));

	copy->source = g_strdup(activity->source);
	copy->chart = g_strdup(activity->chart);
	copy->version = g_strdup(activity->version);
	copy->error = activity->error ? g_error_copy(activity->error) : NULL;
	return copy;
}

static struct activity *
pending_describe_locked(const struct engine_fetch *pending)
{
	const struct request *request = pending->request;
	struct activity *activity = g_new0(struct activity, 1);

	activity->source =
		url_redact(request->repository ? request->repository : "");
	activity->chart = g_strdup(request->name ? request->name : "");
	activity->version = g_strdup(request->version ? request->version : "");
	activity->started = pending->started;
	activity->waiters = pending->waiters->len;
	return activity;
}

GPtrArray *engine_activity(struct engine *engine)
{
	GPtrArray *all = g_ptr_array_new_with_free_func(activity_free);
	int64_t recent = g_get_real_time() - RECENT_FAILURE_LIFETIME;
	GHashTableIter fetches;
	void *pending;

	pthread_mutex_lock(&engine->lock);
	g_hash_table_iter_init(&fetches, engine->fetches);
	while (g_hash_table_iter_next(&fetches, NULL, &pending))
		g_ptr_array_add(all, pending_describe_locked(pending));
	for (GList *link = engine->failures.head; link; link = link->next) {
		const struct activity *failure = link->data;
		if (failure->started > recent)
			g_ptr_array_add(all, activity_copy(failure));
	}
	pthread_mutex_unlock(&engine->lock);
	return all;
}

static void describe_settings(struct message *settings, void *data)
{
	struct engine *engine = data;
	g_autoptr(config_t) config = engine_config(engine);

	/* The text, since the file may by now be one that a reload refused. */
	GVariant *text = g_variant_new_from_bytes(G_VARIANT_TYPE_BYTESTRING,
						  config->text, true);
	settings->body = g_variant_ref_sink(g_variant_new(
		SETTINGS_FORMAT, engine->cache, config->path, text,
		engine->offline, engine->ambient_credentials,
		log_current_level(), log_current_format()));
	if (engine->metrics >= 0)
		settings->fds[0] = fcntl(engine->metrics, F_DUPFD_CLOEXEC, 0);
}

struct engine *engine_new(const struct engine_options *options, GError **error)
{
	g_autoptr(config_t) config = config_load(options->config, error);
	if (!config)
		return NULL;

	g_autoptr(cache_t) cache = cache_open(options->cache, error);
	if (!cache)
		return NULL;

	g_autoptr(engine_t) engine = g_new0(struct engine, 1);
	engine->cache = g_strdup(cache_path(cache));
	engine->config_path = g_strdup(options->config);
	engine->offline = options->offline;
	engine->ambient_credentials = options->ambient_credentials;
	engine->metrics = metrics_share();
	pthread_mutex_init(&engine->lock, NULL);
	engine->config = g_steal_pointer(&config);
	engine->fetches = g_hash_table_new(g_bytes_hash, g_bytes_equal);
	engine->dispatcher = dispatcher_new(describe_settings, engine, error);
	return engine->dispatcher ? g_steal_pointer(&engine) : NULL;
}

void engine_free(struct engine *engine)
{
	if (!engine)
		return;
	dispatcher_free(engine->dispatcher);
	g_free(engine->cache);
	g_free(engine->config_path);
	fd_close(&engine->metrics);
	pthread_mutex_destroy(&engine->lock);
	config_unref(engine->config);
	g_hash_table_unref(engine->fetches);
	g_queue_clear_full(&engine->failures, activity_free);
	g_free(engine);
}

struct config *engine_config(struct engine *engine)
{
	pthread_mutex_lock(&engine->lock);
	struct config *config = config_ref(engine->config);
	pthread_mutex_unlock(&engine->lock);
	return config;
}

bool engine_reload(struct engine *engine, GError **error)
{
	struct config *config = config_load(engine->config_path, error);
	if (!config)
		return false;

	pthread_mutex_lock(&engine->lock);
	config_unref(engine->config);
	engine->config = config;
	engine->reloads++;
	dispatcher_reconfigure(engine->dispatcher);
	pthread_mutex_unlock(&engine->lock);
	return true;
}

static void pending_free(struct engine_fetch *pending)
{
	g_bytes_unref(pending->key);
	request_free(pending->request);
	g_ptr_array_unref(pending->known);
	g_array_unref(pending->waiters);
	g_free(pending);
}

static void count_outcome(const struct engine_fetch *pending,
			  const struct fetched *result)
{
	metrics_observe(HISTOGRAM_FETCH,
			g_get_monotonic_time() - pending->started_monotonic);
	if (result->error) {
		metrics_count_error(result->error->code);
		return;
	}

	bool stale = result->provenance == FROM_STALE_CACHE;
	bool hit = stale || result->provenance == FROM_CACHE;
	metrics_add(hit ? METRIC_HITS : METRIC_MISSES, 1);
	metrics_add(METRIC_STALE_SERVES, stale);
}

/* After this nobody joins the errand. */
static void close_fetch(struct engine_fetch *pending, const GError *error)
{
	struct engine *engine = pending->engine;
	g_autofree char *subject = NULL;

	pthread_mutex_lock(&engine->lock);
	g_hash_table_remove(engine->fetches, pending->key);
	if (error) {
		struct activity *failure = pending_describe_locked(pending);
		failure->error = g_error_copy(error);
		subject = g_strdup_printf("%s%s%s from %s", failure->chart,
					  failure->version[0] ? " " : "",
					  failure->version, failure->source);
		g_queue_push_tail(&engine->failures, failure);
		if (engine->failures.length > MAX_FAILURES)
			activity_free(g_queue_pop_head(&engine->failures));
	}
	pthread_mutex_unlock(&engine->lock);

	if (error)
		log_warning("cannot fetch %s: %s", subject, error->message);
}

static void finish_fetch(struct message *reply, const GError *error, void *data)
{
	struct engine_fetch *pending = data;
	struct fetched result = { 0 };
	g_autoptr(GError) malformed = NULL;
	g_autoptr(chart_t) chart =
		reply ? fetch_call_read_reply(reply, pending->request,
					      pending->known,
					      &result.provenance, &malformed)
		      : NULL;

	result.chart = chart;
	result.error = error ? error : malformed;
	count_outcome(pending, &result);
	close_fetch(pending, result.error);
	for (unsigned i = 0; i < pending->waiters->len; i++) {
		const struct waiter *waiter =
			&g_array_index(pending->waiters, struct waiter, i);
		waiter->done(&result, waiter->data);
	}
	pending_free(pending);
}

static struct engine_fetch *start_fetch_locked(struct engine *engine,
					       GBytes *key,
					       const struct request *request)
{
	struct engine_fetch *pending = g_new0(struct engine_fetch, 1);

	pending->engine = engine;
	pending->key = g_bytes_ref(key);
	pending->request = request_copy(request);
	pending->known = fetch_call_known(request);
	pending->waiters = g_array_new(false, false, sizeof(struct waiter));
	pending->started = g_get_real_time();
	pending->started_monotonic = g_get_monotonic_time();
	g_hash_table_insert(engine->fetches, pending->key, pending);
	dispatcher_submit(engine->dispatcher, MESSAGE_FETCH,
			  fetch_call_request(request, pending->known),
			  engine->config->deadline, finish_fetch, pending);
	return pending;
}

void engine_fetch(struct engine *engine, const struct request *request,
		  fetch_callback *done, void *data)
{
	struct waiter waiter = { done, data };

	pthread_mutex_lock(&engine->lock);

	/* What an earlier config allowed must not answer a later request. */
	g_autoptr(GVariant) identity = g_variant_ref_sink(g_variant_new(
		"(uv)", engine->reloads, request_to_variant(request)));
	g_autoptr(GBytes) key = g_bytes_new(g_variant_get_data(identity),
					    g_variant_get_size(identity));

	struct engine_fetch *pending =
		g_hash_table_lookup(engine->fetches, key);
	if (pending)
		metrics_add(METRIC_COALESCED_WAITS, 1);
	else
		pending = start_fetch_locked(engine, key, request);
	g_array_append_val(pending->waiters, waiter);
	pthread_mutex_unlock(&engine->lock);
}

static void finish_trim(struct message *reply, const GError *error, void *data)
{
	(void)reply;
	(void)data;
	if (error)
		log_debug("the cache may be untrimmed: %s", error->message);
}

void engine_trim(struct engine *engine)
{
	dispatcher_submit(engine->dispatcher, MESSAGE_TRIM, NULL,
			  LOCAL_CALL_TIMEOUT, finish_trim, NULL);
}

static void finish_call(struct message *reply, const GError *error, void *data)
{
	g_autofree struct caller *caller = data;
	g_autoptr(GError) empty = NULL;

	if (reply && reply->body) {
		caller->done(reply->body, g_steal_fd(&reply->fds[0]), NULL,
			     caller->data);
		return;
	}
	if (reply)
		error_set(&empty, CHARTFS_ERROR_CORRUPT,
			  "the worker's answer is empty");
	caller->done(NULL, -1, reply ? empty : error, caller->data);
}

void engine_call(struct engine *engine, enum engine_call call,
		 GVariant *arguments, call_callback *done, void *data)
{
	g_autoptr(config_t) config = engine_config(engine);
	struct caller caller = { done, data };

	dispatcher_submit(engine->dispatcher, MESSAGE_CALL,
			  g_variant_new(CALL_TYPE, call, arguments),
			  call == CALL_GIT ? config->deadline
					   : LOCAL_CALL_TIMEOUT,
			  finish_call, g_memdup2(&caller, sizeof(caller)));
}

/* What a callback leaves for the thread that waits for it. */
struct outcome {
	sem_t ready;
	struct chart *chart;
	enum provenance provenance;
	GVariant *reply;
	int fd;
	GError *error;
};

static void outcome_await(struct outcome *outcome, GError **error)
{
	TEMP_FAILURE_RETRY(sem_wait(&outcome->ready));
	sem_destroy(&outcome->ready);
	if (outcome->error)
		g_propagate_error(error, outcome->error);
}

static void keep_fetched(const struct fetched *result, void *data)
{
	struct outcome *outcome = data;

	outcome->chart = result->chart ? chart_ref(result->chart) : NULL;
	outcome->provenance = result->provenance;
	outcome->error = result->error ? g_error_copy(result->error) : NULL;
	sem_post(&outcome->ready);
}

struct chart *engine_fetch_sync(struct engine *engine,
				const struct request *request,
				enum provenance *provenance, GError **error)
{
	struct outcome outcome = { 0 };

	sem_init(&outcome.ready, 0, 0);
	engine_fetch(engine, request, keep_fetched, &outcome);
	outcome_await(&outcome, error);
	if (provenance)
		*provenance = outcome.provenance;
	return outcome.chart;
}

static void keep_reply(GVariant *reply, int fd, const GError *error, void *data)
{
	struct outcome *outcome = data;

	outcome->reply = reply ? g_variant_ref(reply) : NULL;
	outcome->fd = fd;
	outcome->error = error ? g_error_copy(error) : NULL;
	sem_post(&outcome->ready);
}

GVariant *engine_call_sync(struct engine *engine, enum engine_call call,
			   GVariant *arguments, int *fd, GError **error)
{
	struct outcome outcome = { 0 };

	sem_init(&outcome.ready, 0, 0);
	engine_call(engine, call, arguments, keep_reply, &outcome);
	outcome_await(&outcome, error);
	if (fd)
		*fd = g_steal_fd(&outcome.fd);
	fd_close(&outcome.fd);
	return outcome.reply;
}

GVariant *engine_ask(struct engine *engine, enum engine_call call,
		     GVariant *arguments, const char *type, int *fd,
		     GError **error)
{
	g_autoptr(GVariant) reply =
		engine_call_sync(engine, call, arguments, fd, error);

	if (reply && !g_variant_is_of_type(reply, G_VARIANT_TYPE(type)))
		return fail_null(error, CHARTFS_ERROR_CORRUPT,
				 "the worker's answer is malformed");
	return g_steal_pointer(&reply);
}
