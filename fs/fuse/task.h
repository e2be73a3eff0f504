/*
 * Work that may block for ever, each piece on a detached thread of its own,
 * with a timeout for the requests that wait for it. Every function is safe from
 * any thread.
 */
#pragma once

#include "fs/fuse/parking.h"

struct tasks;
struct task;

struct tasks *tasks_new(struct parking *parking);

/* Call it after parking_close(). Threads that are stuck are left behind. */
void tasks_free(struct tasks *tasks);

/* Fails the tasks that are overdue, and resumes their requests. */
void tasks_sweep(struct tasks *tasks);

/* Returns a full reference, or NULL on failure. */
typedef GVariant *task_function(void *data);

/*
 * Never blocks. Calls destroy on data when function has returned. Both may
 * outlive the tasks, and so must use nothing but data.
 */
struct task *task_start(struct tasks *tasks, int64_t timeout,
			task_function *function, void *data,
			GDestroyNotify destroy);

struct task *task_ref(struct task *task);
void task_unref(struct task *task);

bool task_is_running(struct task *task);

/* For a task that has ended: NULL if it failed. The task keeps the result. */
GVariant *task_result(struct task *task);

/* Whether the task has failed, and was started at least age ago. */
bool task_has_failed(struct task *task, int64_t age);

/* As parking_wait_uninterruptible(), until the task has ended. */
void task_wait(struct task *task, fuse_req_t req, parking_resume *resume,
	       void *data, GDestroyNotify destroy);

typedef struct task task_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(task_t, task_unref)
