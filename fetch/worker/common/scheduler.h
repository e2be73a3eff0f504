/*
 * Runs the worker's tasks on a bounded number of threads.
 *
 * A task starts on one of the threads kept for local work. Before it waits for
 * an origin it asks to be admitted, and then counts among that origin's threads
 * instead. If those are all taken, the task gives up its thread and is run
 * again from the start later. So stalled downloads never hold up plans, cache
 * hits or other origins.
 */
#pragma once

#include "fetch/worker/common/job.h"

#include <glib.h>

/* Each kind of local work has its own threads. */
enum work_kind {
	WORK_PLAN,  /* calls that never use the network */
	WORK_CACHE, /* fetches, until they turn out to need an origin */
	WORK_KINDS,
};

/* Embed this in a task, zeroed but for the first three fields. */
struct work {
	enum work_kind kind;
	void (*run)(struct work *work);
	void (*free)(struct work *work);

	/* The rest is private. */
	char *origin;
	bool admitted;
	bool deferred;	  /* it was refused, and is to run again */
	bool expired;	  /* it was deferred until wait_end */
	int64_t wait_end; /* by g_get_monotonic_time() */
	bool following_up;
};

/* Takes work. Never blocks. */
void scheduler_submit(struct work *work);

/*
 * Starts the work whose wait has ended. Returns whether any work is left; call
 * it again within WORKER_TICK_MS if so.
 */
bool scheduler_tick(void);

/* Says which origin the job is for. Only the first call counts. */
void job_set_origin(const struct job *job, const char *url);

/*
 * Call this before waiting for an origin. Never blocks. It fails with
 * CHARTFS_ERROR_IO if the job is now deferred, and with _TIMEOUT if it has been
 * deferred until its deadline.
 */
bool job_admit(const struct job *job, GError **error);

/* Like job_admit(), for work that is skipped instead of deferred. */
bool job_try_admit(const struct job *job);

/* If so, the job must return soon, and its result must be discarded. */
bool job_is_deferred(const struct job *job);

/* Marks work that goes on after its answer. Call it before answering. */
void scheduler_begin_follow_up(struct work *work);

/* Waits until no such work is left, or until end. */
void scheduler_await_follow_ups(int64_t end);

/* Whether test holds for any running work. It is called with a lock held. */
bool scheduler_any(bool (*test)(const struct work *work));

/* Starts no more work. Returns whether every thread has ended. */
bool scheduler_stop(void);
