#include "fetch/client/dispatcher.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/metrics.h"
#include "base/timing.h"
#include "fetch/client/worker_process.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/eventfd.h>

#define MAX_CRASHES 2 /* of workers that one task was with */
#define MAX_SENDINGS 5

struct task {
	struct message message;
	int64_t timeout;
	int64_t deadline;
	reply_callback *done; /* NULL once called, and for a ping */
	void *data;
	unsigned crashes;
	unsigned sendings;
};

struct dispatcher {
	settings_source *settings;
	void *data;
	char **environment;
	pthread_t thread;
	int wake; /* an eventfd */

	pthread_mutex_t lock; /* guards the next three */
	GQueue submitted;     /* struct task *, as in the queues below */
	bool reconfigured;
	bool stopping;

	/* The thread's own. */
	struct worker_process worker;
	bool has_started;
	bool needs_settings;
	bool socket_full;
	uint64_t last_id;
	GQueue unsent;
	GQueue sent; /* with those that are overdue, until the worker answers */
};

static void task_free(struct task *task)
{
	message_clear(&task->message);
	g_free(task);
}

static void task_answer(struct task *task, struct message *reply,
			const GError *error)
{
	reply_callback *done = task->done;

	task->done = NULL;
	if (done)
		done(reply, error, task->data);
}

static void task_fail(struct task *task, const GError *error)
{
	task_answer(task, NULL, error);
	task_free(task);
}

static void fail_queue(GQueue *tasks, const GError *error)
{
	while (tasks->length > 0)
		task_fail(g_queue_pop_head(tasks), error);
}

static struct task *task_new(enum message_kind kind, int64_t timeout)
{
	struct task *task = g_new0(struct task, 1);

	task->message = (struct message)MESSAGE_INIT;
	task->message.kind = kind;
	task->timeout = timeout;
	task->deadline = g_get_monotonic_time() + timeout;

	/* Leaves time to name the cause, or to fall back on a stale copy. */
	task->message.deadline =
		task->deadline - MIN(timeout / 8, ANSWER_MARGIN);
	return task;
}

/* Puts what the late worker had back in line, or gives up on it. */
static void take_back(struct dispatcher *dispatcher, bool crashed,
		      const char *fate)
{
	g_autoptr(GError) error = NULL;
	error_set(&error, CHARTFS_ERROR_UNAVAILABLE,
		  "the worker %s, and not for the first time", fate);

	while (dispatcher->sent.length > 0) {
		struct task *task = g_queue_pop_tail(&dispatcher->sent);
		task->crashes += crashed;
		if (task->done && task->crashes < MAX_CRASHES &&
		    task->sendings < MAX_SENDINGS)
			g_queue_push_head(&dispatcher->unsent, task);
		else
			task_fail(task, error);
	}
}

static void replace_worker(struct dispatcher *dispatcher, const char *fate)
{
	log_info("the worker %s; a new one takes over", fate);
	worker_process_end(&dispatcher->worker);
	take_back(dispatcher, false, fate);
}

static void bury_worker(struct dispatcher *dispatcher)
{
	int status = worker_process_end(&dispatcher->worker);
	g_autofree char *fate = status == -1 ? g_strdup("went away")
					     : process_describe_exit(status);

	log_warning("the worker %s; a new one takes over", fate);
	take_back(dispatcher, true, fate);
}

static bool start_worker(struct dispatcher *dispatcher, GError **error)
{
	if (!worker_process_start(&dispatcher->worker, dispatcher->environment,
				  error))
		return false;
	if (dispatcher->has_started)
		metrics_add(METRIC_WORKER_RESTARTS, 1);
	dispatcher->has_started = true;
	dispatcher->needs_settings = true;
	return true;
}

/* Returns false without an error if message has to wait. */
static bool send_message(struct dispatcher *dispatcher,
			 const struct message *message, GError **error)
{
	if (message_send(dispatcher->worker.socket, message))
		return true;

	/* The end of a dead worker's answers will say that it is dead. */
	if (errno == EPIPE || errno == ECONNRESET)
		return true;
	if (errno != EAGAIN)
		return fail_errno(error, "cannot reach the worker");
	dispatcher->socket_full = true;
	return false;
}

static bool send_task(struct dispatcher *dispatcher, struct task *task,
		      GError **error)
{
	if (!dispatcher->worker.pid && !start_worker(dispatcher, error))
		return false;

	if (dispatcher->needs_settings) {
		g_auto(message_t) settings = MESSAGE_INIT;
		settings.kind = MESSAGE_SETTINGS;
		dispatcher->settings(&settings, dispatcher->data);
		if (!send_message(dispatcher, &settings, error))
			return false;
		dispatcher->needs_settings = false;
	}

	task->message.id = ++dispatcher->last_id;
	return send_message(dispatcher, &task->message, error);
}

static void send_tasks(struct dispatcher *dispatcher)
{
	dispatcher->socket_full = false;
	while (dispatcher->unsent.length > 0 && !dispatcher->socket_full) {
		g_autoptr(GError) error = NULL;
		struct task *task = g_queue_pop_head(&dispatcher->unsent);
		if (send_task(dispatcher, task, &error)) {
			task->sendings++;
			g_queue_push_tail(&dispatcher->sent, task);
		} else if (error) {
			task_fail(task, error);
		} else {
			g_queue_push_head(&dispatcher->unsent, task);
		}
	}
}

static void deliver(struct dispatcher *dispatcher, struct message *answer)
{
	g_autoptr(GError) error =
		answer->kind == MESSAGE_REPLY ? NULL : message_error(answer);

	if (error && answer->id == 0) {
		worker_process_end(&dispatcher->worker);
		fail_queue(&dispatcher->sent, error);
		return;
	}

	/* Stalled tasks gather at the head; answers are mostly for new ones. */
	for (GList *link = dispatcher->sent.tail; link; link = link->prev) {
		struct task *task = link->data;
		if (task->message.id == answer->id) {
			g_queue_delete_link(&dispatcher->sent, link);
			task_answer(task, error ? NULL : answer, error);
			task_free(task);
			return;
		}
	}
}

static void receive_answer(struct dispatcher *dispatcher)
{
	g_auto(message_t) answer = MESSAGE_INIT;
	enum message_status status =
		message_receive(dispatcher->worker.socket, &answer);

	if (status == RECEIVE_INCOMPLETE) {
		g_autoptr(GError) error = NULL;
		error_set_errno(&error, "cannot take the worker's answer");
		message_set_error(&answer, error);
	}

	if (status == RECEIVE_CLOSED)
		bury_worker(dispatcher);
	else if (answer.kind == MESSAGE_RESTART)
		replace_worker(dispatcher, "lost its cache directory");
	else if (status != RECEIVE_EMPTY)
		deliver(dispatcher, &answer);
}

static void time_out(struct task *task)
{
	g_autoptr(GError) error = NULL;

	error_set(&error, CHARTFS_ERROR_TIMEOUT,
		  "no answer within the deadline of %gs",
		  (double)task->timeout / G_TIME_SPAN_SECOND);
	task_answer(task, NULL, error);
}

/* Answers the tasks whose time is up. Returns whether there were any. */
static bool expire(GQueue *tasks, bool keep, int64_t now, int64_t *next)
{
	bool expired = false;

	for (GList *link = tasks->head, *after; link; link = after) {
		struct task *task = link->data;
		after = link->next;
		if (task->deadline > now) {
			*next = MIN(*next, task->deadline);
			continue;
		}
		if (task->done) {
			time_out(task);
			expired = true;
		}
		if (!keep) {
			g_queue_delete_link(tasks, link);
			task_free(task);
		}
	}
	return expired;
}

/* When the worker has to go unless it answers first; else INT64_MAX. */
static int64_t wait_deadline(const struct dispatcher *dispatcher)
{
	int64_t overdue = INT64_MAX;
	int64_t silent = INT64_MAX;
	bool needed = false;

	for (GList *link = dispatcher->sent.head; link; link = link->next) {
		const struct task *task = link->data;
		if (task->done)
			needed = true;
		else if (task->message.kind == MESSAGE_PING)
			silent = MIN(silent, task->deadline);
		else
			overdue = MIN(overdue, task->deadline);
	}
	if (overdue == INT64_MAX)
		return silent;

	bool unread = dispatcher->socket_full;
	return MIN(silent, overdue + (needed && !unread ? STUCK_TASK_TIMEOUT
							: PING_TIMEOUT));
}

/* Returns the time at which to call it again. */
static int64_t keep_deadlines(struct dispatcher *dispatcher)
{
	int64_t now = g_get_monotonic_time();
	int64_t next = INT64_MAX;

	expire(&dispatcher->unsent, false, now, &next);
	if (expire(&dispatcher->sent, true, now, &next)) {
		g_queue_push_head(&dispatcher->unsent,
				  task_new(MESSAGE_PING, PING_TIMEOUT));
		return now;
	}

	int64_t end = wait_deadline(dispatcher);
	if (end > now)
		return MIN(next, end);
	replace_worker(dispatcher, "got stuck");
	return now;
}

static void wait_until(struct dispatcher *dispatcher, int64_t time)
{
	struct pollfd fds[] = {
		{ .fd = dispatcher->wake, .events = POLLIN },
		{ .fd = dispatcher->worker.socket,
		  .events = POLLIN | (dispatcher->socket_full ? POLLOUT : 0) },
	};
	int64_t left_ms = (time - g_get_monotonic_time()) / 1000 + 1;

	if (poll(fds, 2, (int)CLAMP(left_ms, 0, INT_MAX)) <= 0)
		return;

	eventfd_t unused;
	if (fds[0].revents)
		eventfd_read(dispatcher->wake, &unused);
	if (fds[1].revents & ~POLLOUT)
		receive_answer(dispatcher);
}

/* Returns false once the dispatcher is to stop. */
static bool collect_submitted(struct dispatcher *dispatcher)
{
	pthread_mutex_lock(&dispatcher->lock);
	while (dispatcher->submitted.length > 0)
		g_queue_push_tail_link(
			&dispatcher->unsent,
			g_queue_pop_head_link(&dispatcher->submitted));
	dispatcher->needs_settings |= dispatcher->reconfigured;
	dispatcher->reconfigured = false;
	bool stopping = dispatcher->stopping;
	pthread_mutex_unlock(&dispatcher->lock);
	return !stopping;
}

static void wind_down(struct dispatcher *dispatcher)
{
	g_autoptr(GError) error = NULL;
	error_set(&error, CHARTFS_ERROR_UNAVAILABLE, "chartfs is stopping");

	/* A trim that was asked for last of all still counts as follow-up. */
	if (dispatcher->worker.pid)
		send_tasks(dispatcher);
	fail_queue(&dispatcher->sent, error);
	do {
		fail_queue(&dispatcher->unsent, error);
		collect_submitted(dispatcher);
	} while (dispatcher->unsent.length > 0);

	worker_process_dismiss(&dispatcher->worker, FOLLOW_UP_TIMEOUT_MS);
	worker_process_end(&dispatcher->worker);
}

static void *dispatch(void *data)
{
	struct dispatcher *dispatcher = data;

	while (collect_submitted(dispatcher)) {
		send_tasks(dispatcher);
		wait_until(dispatcher, keep_deadlines(dispatcher));
	}
	wind_down(dispatcher);
	return NULL;
}

/* Signals are for the threads that expect them. */
static int start_thread(struct dispatcher *dispatcher)
{
	sigset_t all;
	sigset_t previous;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &previous);
	int result =
		pthread_create(&dispatcher->thread, NULL, dispatch, dispatcher);
	pthread_sigmask(SIG_SETMASK, &previous, NULL);
	return result;
}

static void release(struct dispatcher *dispatcher)
{
	g_strfreev(dispatcher->environment);
	fd_close(&dispatcher->wake);
	pthread_mutex_destroy(&dispatcher->lock);
	g_free(dispatcher);
}

struct dispatcher *dispatcher_new(settings_source *settings, void *data,
				  GError **error)
{
	struct dispatcher *dispatcher = g_new0(struct dispatcher, 1);

	dispatcher->settings = settings;
	dispatcher->data = data;
	dispatcher->environment = worker_process_environment();
	dispatcher->worker = (struct worker_process)WORKER_PROCESS_INIT;
	pthread_mutex_init(&dispatcher->lock, NULL);
	dispatcher->wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (dispatcher->wake >= 0) {
		errno = start_thread(dispatcher);
		if (errno == 0)
			return dispatcher;
	}
	error_set_errno(error, "cannot start the engine");
	release(dispatcher);
	return NULL;
}

void dispatcher_free(struct dispatcher *dispatcher)
{
	if (!dispatcher)
		return;

	pthread_mutex_lock(&dispatcher->lock);
	dispatcher->stopping = true;
	pthread_mutex_unlock(&dispatcher->lock);
	eventfd_write(dispatcher->wake, 1);
	pthread_join(dispatcher->thread, NULL);
	release(dispatcher);
}

void dispatcher_reconfigure(struct dispatcher *dispatcher)
{
	pthread_mutex_lock(&dispatcher->lock);
	dispatcher->reconfigured = true;
	pthread_mutex_unlock(&dispatcher->lock);
}

void dispatcher_submit(struct dispatcher *dispatcher, enum message_kind kind,
		       GVariant *body, int64_t timeout, reply_callback *done,
		       void *data)
{
	struct task *task = task_new(kind, timeout);

	task->message.body = body ? g_variant_ref_sink(body) : NULL;
	task->done = done;
	task->data = data;

	/* Under the lock, since done may lead to dispatcher_free() at once. */
	pthread_mutex_lock(&dispatcher->lock);
	g_queue_push_tail(&dispatcher->submitted, task);
	eventfd_write(dispatcher->wake, 1);
	pthread_mutex_unlock(&dispatcher->lock);
}
