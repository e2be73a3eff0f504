#include "fs/fuse/task.h"

#include "base/guard.h"
#include "base/log.h"

#include <stdatomic.h>

/* Each task holds a reference, since its thread may outlive the mount. */
struct tasks {
	struct parking *parking;

	GMutex lock; /* guards the rest, and the ending of a task */
	GCond idle;
	GQueue running;	 /* each is kept alive by its thread */
	unsigned waking; /* threads that are using the parking */
	bool closed;	 /* the parking may be gone */
};

struct task {
	struct tasks *tasks;
	task_function *function;
	void *data;
	GDestroyNotify destroy;
	int64_t started;
	int64_t deadline;
	struct latch latch;
	GList link;
	GVariant *result; /* written before ended is set, and never after */
	atomic_bool ended;
};

struct tasks *tasks_new(struct parking *parking)
{
	struct tasks *tasks = g_atomic_rc_box_new0(struct tasks);

	tasks->parking = parking;
	g_mutex_init(&tasks->lock);
	g_cond_init(&tasks->idle);
	return tasks;
}

static void tasks_clear(void *data)
{
	struct tasks *tasks = data;

	g_mutex_clear(&tasks->lock);
	g_cond_clear(&tasks->idle);
}

void tasks_free(struct tasks *tasks)
{
	g_mutex_lock(&tasks->lock);
	tasks->closed = true;
	while (tasks->waking > 0)
		g_cond_wait(&tasks->idle, &tasks->lock);
	g_mutex_unlock(&tasks->lock);
	g_atomic_rc_box_release_full(tasks, tasks_clear);
}

static void task_clear(void *data)
{
	struct task *task = data;

	g_clear_pointer(&task->result, g_variant_unref);
	g_atomic_rc_box_release_full(task->tasks, tasks_clear);
}

struct task *task_ref(struct task *task)
{
	return g_atomic_rc_box_acquire(task);
}

void task_unref(struct task *task)
{
	if (task)
		g_atomic_rc_box_release_full(task, task_clear);
}

/* Returns whether the caller must now wake the task's requests. */
static bool record_result(struct task *task, GVariant *result)
{
	struct tasks *tasks = task->tasks;

	guard(&tasks->lock);
	if (task->ended)
		return false;
	task->result = result ? g_variant_ref(result) : NULL;
	task->ended = true;
	g_queue_unlink(&tasks->running, &task->link);
	tasks->waking += !tasks->closed;
	return !tasks->closed;
}

/* The thread and the timeout both call this, and the first of them counts. */
static void end(struct task *task, GVariant *result)
{
	struct tasks *tasks = task->tasks;
	if (!record_result(task, result))
		return;

	parking_open(tasks->parking, &task->latch);
	guard(&tasks->lock);
	if (--tasks->waking == 0)
		g_cond_broadcast(&tasks->idle);
}

static void *run(void *data)
{
	g_autoptr(task_t) task = data;
	g_autoptr(GVariant) result = task->function(task->data);

	task->destroy(task->data);
	end(task, result);
	return NULL;
}

struct task *task_start(struct tasks *tasks, int64_t timeout,
			task_function *function, void *data,
			GDestroyNotify destroy)
{
	struct task *task = g_atomic_rc_box_new0(struct task);
	task->tasks = g_atomic_rc_box_acquire(tasks);
	task->function = function;
	task->data = data;
	task->destroy = destroy;
	task->started = g_get_monotonic_time();
	task->deadline = task->started + timeout;
	task->link.data = task;

	g_mutex_lock(&tasks->lock);
	g_queue_push_tail_link(&tasks->running, &task->link);
	g_mutex_unlock(&tasks->lock);

	g_autoptr(GError) error = NULL;
	g_autoptr(GThread) thread =
		g_thread_try_new("task", run, task_ref(task), &error);
	if (!thread) {
		log_warning("%s", error->message);
		destroy(data);
		end(task, NULL);
		task_unref(task);
	}
	return task;
}

static struct task *find_overdue(struct tasks *tasks, int64_t now)
{
	guard(&tasks->lock);
	for (GList *link = tasks->running.head; link; link = link->next) {
		struct task *task = link->data;
		if (task->deadline <= now)
			return task_ref(task);
	}
	return NULL;
}

void tasks_sweep(struct tasks *tasks)
{
	int64_t now = g_get_monotonic_time();

	for (struct task *task; (task = find_overdue(tasks, now));) {
		end(task, NULL);
		task_unref(task);
	}
}

bool task_is_running(struct task *task)
{
	return !task->ended;
}

GVariant *task_result(struct task *task)
{
	return task->result;
}

bool task_has_failed(struct task *task, int64_t age)
{
	return task->ended && !task->result &&
	       g_get_monotonic_time() - task->started >= age;
}

void task_wait(struct task *task, fuse_req_t req, parking_resume *resume,
	       void *data, GDestroyNotify destroy)
{
	parking_wait_uninterruptible(task->tasks->parking, &task->latch, req,
				     resume, data, destroy);
}
