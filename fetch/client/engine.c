#include "fetch/client/engine.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/guard.h"
#include "base/log.h"
#include "base/metrics.h"
#include "base/timing.h"
#include "base/url.h"
#include "fetch/client/dispatcher.h"
#include "fetch/client/fetch_call.h"
#include "fetch/client/fsuid.h"
#include "index/cache.h"

#include <semaphore.h>
#include <unistd.h>

#define MAX_FAILURES 32

struct engine {
	struct engine_options options; /* owns its strings */
	struct dispatcher *dispatcher;
	struct fallback_log *fallback_log; /* may be NULL */

	GMutex lock; /* guards the rest, and each fetch's waiters */
	struct config *config;
	unsigned reloads;
	GHashTable *fetches; /* struct shared_fetch *, by key */
	GQueue failures;     /* struct activity *, the oldest first */
};

/* A fetch under way, on behalf of all who made an equal request meanwhile. */
struct shared_fetch {
	struct engine *engine;
	GBytes *key;
	struct request *request;
	GPtrArray *known; /* the charts that the worker need not send again */
	GArray *waiters;  /* struct fetch_waiter */
	int64_t started;  /* by g_get_real_time() */
	int64_t started_monotonic;
};

struct fetch_waiter {
	fetch_callback *done;
	void *data;
};

struct call_waiter {
	call_callback *done;
	void *data;
};

static void activity_clear(void *data)
{
	struct activity *activity = data;

	g_free(activity->source);
	g_free(activity->chart);
	g_free(activity->version);
	g_clear_error(&activity->error);
}

static void activity_unref(void *activity)
{
	g_atomic_rc_box_release_full(activity, activity_clear);
}

static struct activity *describe_locked(const struct shared_fetch *fetch)
{
	const struct request *request = fetch->request;
	struct activity *activity = g_atomic_rc_box_new0(struct activity);

	activity->source = url_redact(request->repository ?: "");
	activity->chart = g_strdup(request->name ?: "");
	activity->version = g_strdup(request->version ?: "");
	activity->started = fetch->started;
	activity->waiters = fetch->waiters->len;
	return activity;
}

GPtrArray *engine_activity(struct engine *engine)
{
	GPtrArray *all = g_ptr_array_new_with_free_func(activity_unref);
	int64_t recent = g_get_real_time() - RECENT_FAILURE_LIFETIME;
	GHashTableIter fetches;
	void *fetch;

	guard(&engine->lock);
	g_hash_table_iter_init(&fetches, engine->fetches);
	while (g_hash_table_iter_next(&fetches, NULL, &fetch))
		g_ptr_array_add(all, describe_locked(fetch));
	for (GList *link = engine->failures.head; link; link = link->next) {
		const struct activity *failure = link->data;
		if (failure->started > recent)
			g_ptr_array_add(all,
					g_atomic_rc_box_acquire(link->data));
	}
	return all;
}

static GVariant *pack_settings(const struct engine_options *options,
			       const struct config *config)
{
	/* The worker gets the text, as the file may change meanwhile. */
	GVariant *text = g_variant_new_from_bytes(G_VARIANT_TYPE_BYTESTRING,
						  config->text, true);

	return g_variant_new(SETTINGS_FORMAT, options->cache, config->path,
			     text, options->offline,
			     options->ambient_credentials, log_current_level(),
			     log_current_format(), options->slow_transfers,
			     options->worker_user);
}

static struct config *load_config(const struct engine_options *options,
				  GError **error)
{
	return config_load_checked(options->config, &options->files, error);
}

/* What this creates, the worker must be able to use. */
static struct cache *open_cache(const struct engine_options *options,
				GError **error)
{
	g_auto(fsuid_t) as_worker =
		fsuid_read_as(options->worker_user, options->worker_user);

	if (as_worker.failed)
		return fail_null(error, CHARTFS_ERROR_DENIED,
				 "cannot act as user %u", options->worker_user);
	return cache_open(options->cache, error);
}

struct engine *engine_new(const struct engine_options *options, GError **error)
{
	g_autoptr(config_t) config =
		options->config_text ? config_parse(options->config,
						    options->config_text, error)
				     : load_config(options, error);
	g_autoptr(cache_t) cache = config ? open_cache(options, error) : NULL;
	if (!cache)
		return NULL;

	g_autoptr(engine_t) engine = g_new0(struct engine, 1);
	engine->options = *options;
	engine->options.cache = g_strdup(cache_path(cache));
	engine->options.config = g_strdup(options->config);
	engine->options.config_text = NULL;
	g_mutex_init(&engine->lock);
	engine->config = config_ref(config);
	engine->fetches = g_hash_table_new(g_bytes_hash, g_bytes_equal);
	engine->dispatcher =
		dispatcher_new(pack_settings(&engine->options, config),
			       options->slow_transfers, error);
	return engine->dispatcher ? g_steal_pointer(&engine) : NULL;
}

void engine_free(struct engine *engine)
{
	if (!engine)
		return;
	fallback_log_stop(engine->fallback_log);
	if (engine->dispatcher)
		dispatcher_free(engine->dispatcher);
	fallback_log_free(engine->fallback_log);
	g_free((char *)engine->options.cache);
	g_free((char *)engine->options.config);
	g_mutex_clear(&engine->lock);
	config_unref(engine->config);
	g_hash_table_unref(engine->fetches);
	g_queue_clear_full(&engine->failures, activity_unref);
	g_free(engine);
}

void engine_take_fallback_log(struct engine *engine, struct fallback_log *log)
{
	engine->fallback_log = log;
}

struct config *engine_config(struct engine *engine)
{
	guard(&engine->lock);
	return config_ref(engine->config);
}

struct fallback_log *engine_fallback_log(const struct engine *engine)
{
	return engine->fallback_log;
}

const char *engine_cache_path(const struct engine *engine)
{
	return engine->options.cache;
}

bool engine_reload(struct engine *engine, GError **error)
{
	struct config *config = load_config(&engine->options, error);
	if (!config)
		return false;

	guard(&engine->lock);
	config_unref(engine->config);
	engine->config = config;
	engine->reloads++;
	dispatcher_reconfigure(engine->dispatcher,
			       pack_settings(&engine->options, config));
	return true;
}

static void count_result(const struct shared_fetch *fetch,
			 const struct fetched *result)
{
	metrics_observe(HISTOGRAM_FETCH,
			g_get_monotonic_time() - fetch->started_monotonic);
	if (result->error) {
		metrics_count_error(result->error->code);
		return;
	}

	bool stale = result->provenance == FROM_STALE_CACHE;
	bool hit = stale || result->provenance == FROM_CACHE;
	metrics_add(hit ? METRIC_HITS : METRIC_MISSES, 1);
	metrics_add(METRIC_STALE_SERVES, stale);
}

static void log_result(const struct shared_fetch *fetch,
		       const struct fetched *result)
{
	struct fallback_log *log = fetch->engine->fallback_log;

	if (result->error)
		fallback_log_failure(log, fetch->request, result->error);
	else if (result->provenance != FROM_STALE_CACHE)
		fallback_log_success(log, fetch->request,
				     result->provenance == FROM_ORIGIN);
}

/* Records any failure. After this, no waiter can join the fetch. */
static void close_fetch(struct shared_fetch *fetch, const GError *error)
{
	struct engine *engine = fetch->engine;
	guard(&engine->lock);

	g_hash_table_remove(engine->fetches, fetch->key);
	if (!error)
		return;

	struct activity *failure = describe_locked(fetch);
	failure->error = g_error_copy(error);
	g_queue_push_tail(&engine->failures, failure);
	if (engine->failures.length > MAX_FAILURES)
		activity_unref(g_queue_pop_head(&engine->failures));
}

/* A copy of error, which fails closed if the tool must not pull the chart. */
static GError *judge_failure(const struct shared_fetch *fetch,
			     const GError *error)
{
	const struct request *request = fetch->request;
	g_autoptr(config_t) config = engine_config(fetch->engine);
	GError *copy = g_error_copy(error);

	if (request_is_strict(request, config))
		error_fail_closed(&copy);
	return copy;
}

static void finish_fetch(struct message *reply, const GError *error, void *data)
{
	struct shared_fetch *fetch = data;
	struct fetched result = { 0 };
	g_autoptr(GError) malformed = NULL;
	g_autofree char *lock_entry = NULL;
	g_autoptr(chart_t) chart =
		reply ? fetch_call_read_reply(reply, fetch->request,
					      fetch->known, &result.provenance,
					      &result.for_project, &lock_entry,
					      &malformed)
		      : NULL;
	g_autoptr(GError) failure =
		chart ? NULL : judge_failure(fetch, error ?: malformed);

	result.chart = chart;
	result.lock_entry = lock_entry;
	result.error = failure;
	count_result(fetch, &result);
	close_fetch(fetch, result.error);
	log_result(fetch, &result);
	for (unsigned i = 0; i < fetch->waiters->len; i++) {
		const struct fetch_waiter *waiter =
			&g_array_index(fetch->waiters, struct fetch_waiter, i);
		waiter->done(&result, waiter->data);
	}
	g_bytes_unref(fetch->key);
	request_free(fetch->request);
	g_ptr_array_unref(fetch->known);
	g_array_unref(fetch->waiters);
	g_free(fetch);
}

static struct shared_fetch *start_fetch_locked(struct engine *engine,
					       GBytes *key,
					       const struct request *request)
{
	struct shared_fetch *fetch = g_new0(struct shared_fetch, 1);

	fetch->engine = engine;
	fetch->key = g_bytes_ref(key);
	fetch->request = request_copy(request);
	fetch->known = fetch_call_known(request);
	fetch->waiters = g_array_new(false, false, sizeof(struct fetch_waiter));
	fetch->started = g_get_real_time();
	fetch->started_monotonic = g_get_monotonic_time();
	g_hash_table_insert(engine->fetches, fetch->key, fetch);
	dispatcher_submit(engine->dispatcher, MESSAGE_FETCH,
			  fetch_call_request(request, fetch->known),
			  engine->config->deadline, finish_fetch, fetch);
	return fetch;
}

void engine_fetch(struct engine *engine, const struct request *request,
		  fetch_callback *done, void *data)
{
	struct fetch_waiter waiter = { done, data };
	guard(&engine->lock);

	/* A request made after a reload must not join a fetch from before. */
	g_autoptr(GVariant) identity = g_variant_ref_sink(g_variant_new(
		"(uv)", engine->reloads, request_to_variant(request)));
	g_autoptr(GBytes) key = g_variant_get_data_as_bytes(identity);

	struct shared_fetch *fetch = g_hash_table_lookup(engine->fetches, key);
	if (fetch)
		metrics_add(METRIC_COALESCED_WAITS, 1);
	else
		fetch = start_fetch_locked(engine, key, request);
	g_array_append_val(fetch->waiters, waiter);
}

static void finish_trim(struct message *reply G_GNUC_UNUSED,
			const GError *error, void *data G_GNUC_UNUSED)
{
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
	g_autofree struct call_waiter *waiter = data;
	g_autoptr(GError) empty = NULL;

	if (reply && !reply->body)
		error_set(&empty, CHARTFS_ERROR_CORRUPT,
			  "the worker's answer is empty");
	if (!reply || empty)
		waiter->done(NULL, -1, error ?: empty, waiter->data);
	else
		waiter->done(reply->body, g_steal_fd(&reply->fds[0]), NULL,
			     waiter->data);
}

static int64_t timeout_of(const struct config *config, enum engine_call call)
{
	if (call_uses_network(call))
		return config->deadline;
	return call == CALL_PLAN_FILES ? PLAN_FILES_TIMEOUT
				       : LOCAL_CALL_TIMEOUT;
}

void engine_call(struct engine *engine, enum engine_call call,
		 GVariant *arguments, call_callback *done, void *data)
{
	g_autoptr(config_t) config = engine_config(engine);
	struct call_waiter waiter = { done, data };

	dispatcher_submit(engine->dispatcher, MESSAGE_CALL,
			  g_variant_new(CALL_TYPE, call, arguments),
			  timeout_of(config, call), finish_call,
			  g_memdup2(&waiter, sizeof(waiter)));
}

/* What a callback leaves for the thread that waits for it. */
struct sync_result {
	sem_t ready;
	struct chart *chart;
	bool for_project;
	GVariant *reply;
	int fd;
	GError *error;
};

static void await_result(struct sync_result *box, GError **error)
{
	TEMP_FAILURE_RETRY(sem_wait(&box->ready));
	sem_destroy(&box->ready);
	if (box->error)
		g_propagate_error(error, box->error);
}

static void keep_fetched(const struct fetched *result, void *data)
{
	struct sync_result *box = data;

	box->chart = result->chart ? chart_ref(result->chart) : NULL;
	box->for_project = result->for_project;
	box->error = result->error ? g_error_copy(result->error) : NULL;
	sem_post(&box->ready);
}

struct chart *engine_fetch_sync(struct engine *engine,
				const struct request *request,
				bool *for_project, GError **error)
{
	struct sync_result box = { 0 };

	sem_init(&box.ready, 0, 0);
	engine_fetch(engine, request, keep_fetched, &box);
	await_result(&box, error);
	if (for_project)
		*for_project = box.for_project;
	return box.chart;
}

static void keep_reply(GVariant *reply, int fd, const GError *error, void *data)
{
	struct sync_result *box = data;

	box->reply = reply ? g_variant_ref(reply) : NULL;
	box->fd = fd;
	box->error = error ? g_error_copy(error) : NULL;
	sem_post(&box->ready);
}

GVariant *engine_ask(struct engine *engine, enum engine_call call,
		     GVariant *arguments, const char *type, int *fd,
		     GError **error)
{
	struct sync_result box = { 0 };

	sem_init(&box.ready, 0, 0);
	engine_call(engine, call, arguments, keep_reply, &box);
	await_result(&box, error);

	g_autoptr(GVariant) reply = box.reply;
	autofd int received = box.fd;
	if (reply && !g_variant_is_of_type(reply, G_VARIANT_TYPE(type)))
		return fail_null(error, CHARTFS_ERROR_CORRUPT,
				 "the worker's answer is malformed");
	if (fd)
		*fd = g_steal_fd(&received);
	return g_steal_pointer(&reply);
}
