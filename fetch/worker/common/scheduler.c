#include "fetch/worker/common/scheduler.h"

#include "base/config.h"
#include "base/error.h"
#include "base/guard.h"
#include "base/url.h"

#include <pthread.h>

/* docs/operations.md gives these figures. */
static const unsigned max_local[WORK_KINDS] = {
	[WORK_PLAN] = 16,
	[WORK_CACHE] = 32,
};
#define MAX_PER_ORIGIN 32 /* or connections-per-host, if that is more */
#define MAX_ADMITTED 160

/* The last threads are spread thin, so that stalled origins leave some. */
#define RESERVED 64
#define RESERVED_PER_ORIGIN 2

#define HTTPS_PORT 443

static struct {
	GMutex lock; /* guards the rest, and the private fields of all work */
	GCond changed;
	GQueue waiting; /* struct work *, the oldest first */
	GQueue running;
	unsigned local[WORK_KINDS];
	unsigned admitted;
	GHashTable *origins; /* how many are admitted, by origin */
	uint64_t connections_per_host;
	unsigned following_up;
	bool stopped;
	pthread_t last_thread; /* the latest to finish, not yet joined */
	bool has_last_thread;
} scheduler;

static unsigned count_origin_locked(const struct work *work)
{
	if (!scheduler.origins)
		scheduler.origins = g_hash_table_new_full(
			g_str_hash, g_str_equal, g_free, NULL);
	return GPOINTER_TO_UINT(
		g_hash_table_lookup(scheduler.origins, work->origin ?: ""));
}

static bool origin_has_room_locked(const struct work *work)
{
	uint64_t limit =
		scheduler.admitted < MAX_ADMITTED - RESERVED
			? MAX(MAX_PER_ORIGIN, scheduler.connections_per_host)
			: RESERVED_PER_ORIGIN;

	return scheduler.admitted < MAX_ADMITTED &&
	       count_origin_locked(work) < limit;
}

/* Adds change, 1 or -1, to the counts that running work belongs to. */
static void count_locked(const struct work *work, int change)
{
	if (!work->admitted) {
		scheduler.local[work->kind] += change;
		return;
	}

	const char *origin = work->origin ?: "";
	unsigned count = count_origin_locked(work) + change;
	scheduler.admitted += change;
	if (count > 0)
		g_hash_table_replace(scheduler.origins, g_strdup(origin),
				     GUINT_TO_POINTER(count));
	else
		g_hash_table_remove(scheduler.origins, origin);
}

/* Whether waiting work may start. Ends its deferral if it can. */
static bool may_start_locked(struct work *work, int64_t now)
{
	if (work->deferred && origin_has_room_locked(work)) {
		work->deferred = false;
		work->admitted = true;
		return true;
	}
	if (work->deferred && now >= work->wait_end) {
		work->deferred = false;
		work->expired = true;
	}
	return !work->deferred &&
	       scheduler.local[work->kind] < max_local[work->kind];
}

static void *run_thread(void *data);

static void start_waiting_locked(void)
{
	int64_t now = g_get_monotonic_time();

	for (GList *link = scheduler.waiting.head, *next;
	     link && !scheduler.stopped; link = next) {
		struct work *work = link->data;
		pthread_t thread;

		next = link->next;
		if (!may_start_locked(work, now))
			continue;

		/* If there is no thread to be had, the next tick retries. */
		if (pthread_create(&thread, NULL, run_thread, work) != 0) {
			work->admitted = false;
			return;
		}
		count_locked(work, 1);
		g_queue_unlink(&scheduler.waiting, link);
		g_queue_push_tail_link(&scheduler.running, link);
	}
}

/*
 * A thread runs the libraries' destructors after its work has ended, and
 * exit() must not overtake them. So each thread joins the one that finished
 * before it, and the main thread joins the last. Work that is still running at
 * the stop is not waited for.
 */
static void *run_thread(void *data)
{
	struct work *work = data;

	work->run(work);

	g_mutex_lock(&scheduler.lock);
	pthread_t previous = scheduler.last_thread;
	bool has_previous = scheduler.has_last_thread;
	scheduler.last_thread = pthread_self();
	scheduler.has_last_thread = !scheduler.stopped;
	if (scheduler.stopped)
		pthread_detach(pthread_self());

	bool ended = !work->deferred;
	count_locked(work, -1);
	g_queue_remove(&scheduler.running, work);
	if (ended)
		scheduler.following_up -= work->following_up;
	else
		g_queue_push_tail(&scheduler.waiting, work);
	start_waiting_locked();
	g_cond_signal(&scheduler.changed);
	g_mutex_unlock(&scheduler.lock);

	if (ended) {
		g_free(work->origin);
		work->free(work);
	}
	if (has_previous)
		pthread_join(previous, NULL);
	return NULL;
}

void scheduler_submit(struct work *work)
{
	guard(&scheduler.lock);

	g_queue_push_tail(&scheduler.waiting, work);
	start_waiting_locked();
}

bool scheduler_tick(void)
{
	guard(&scheduler.lock);

	start_waiting_locked();
	return scheduler.waiting.length + scheduler.running.length > 0;
}

void job_set_origin(const struct job *job, const char *url)
{
	if (!job->work || !url)
		return;

	g_autofree char *spelled = url_from_git_remote(url);
	g_autoptr(url_t) parts = url_parse(spelled, NULL);
	if (!parts)
		return;

	/* A registry is on the port of HTTPS, unless plain-http is set. */
	if (url_kind(spelled) == URL_OCI && parts->port == HTTPS_PORT)
		parts->port = 0;

	guard(&scheduler.lock);
	if (!job->work->origin && !job->work->admitted)
		job->work->origin = url_authority(parts);
}

static bool try_admit_locked(const struct job *job)
{
	struct work *work = job->work;

	scheduler.connections_per_host = job->config->connections_per_host;
	if (work->admitted)
		return true;
	if (work->deferred || !origin_has_room_locked(work))
		return false;

	count_locked(work, -1);
	work->admitted = true;
	count_locked(work, 1);
	start_waiting_locked();
	return true;
}

bool job_try_admit(const struct job *job)
{
	guard(&scheduler.lock);

	return !job->work || try_admit_locked(job);
}

bool job_admit(const struct job *job, GError **error)
{
	struct work *work = job->work;
	guard(&scheduler.lock);

	if (!work || work->admitted ||
	    (!work->expired && try_admit_locked(job)))
		return true;
	if (work->expired)
		return fail(error, CHARTFS_ERROR_TIMEOUT,
			    "the deadline passed while waiting behind other "
			    "fetches from %s",
			    work->origin ?: "the same origin");

	work->deferred = true;
	work->wait_end = job->deadline;
	return fail(error, CHARTFS_ERROR_IO, "the fetch has to wait its turn");
}

bool job_is_deferred(const struct job *job)
{
	guard(&scheduler.lock);

	return job->work && job->work->deferred;
}

void scheduler_begin_follow_up(struct work *work)
{
	guard(&scheduler.lock);

	scheduler.following_up += !work->following_up;
	work->following_up = true;
}

void scheduler_await_follow_ups(int64_t end)
{
	guard(&scheduler.lock);

	for (bool in_time = true; in_time && scheduler.following_up > 0;)
		in_time = g_cond_wait_until(&scheduler.changed, &scheduler.lock,
					    end);
}

bool scheduler_any(bool (*test)(const struct work *work))
{
	guard(&scheduler.lock);

	for (const GList *link = scheduler.running.head; link;
	     link = link->next)
		if (test(link->data))
			return true;
	return false;
}

bool scheduler_stop(void)
{
	g_mutex_lock(&scheduler.lock);
	scheduler.stopped = true;
	bool idle = scheduler.running.length == 0;
	bool has_last = scheduler.has_last_thread;
	pthread_t last = scheduler.last_thread;
	scheduler.has_last_thread = false;
	g_mutex_unlock(&scheduler.lock);

	if (has_last && idle)
		pthread_join(last, NULL);
	else if (has_last)
		pthread_detach(last);
	return idle;
}
