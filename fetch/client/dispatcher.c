#include "fetch/client/dispatcher.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/guard.h"
#include "base/log.h"
#include "base/metrics.h"
#include "base/timing.h"
#include "fetch/client/thread_pool.h"
#include "fetch/client/worker_process.h"

#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>

/*
 * After one crash, every task that was in flight is simply sent again. After a
 * second they are suspects, which are sent one by one to find the culprit.
 */
#define SUSPECT_CRASHES 2

/* A suspect fails once this many workers have died during its trials. */
#define MAX_FAILED_TRIALS 2

/* Any task fails once this many workers have been sent it. */
#define MAX_SENDS 8

/* A message for the worker; or, in the pool, the answer to one. */
struct task {
	struct message message;
	GError *error;
	reply_callback *done; /* NULL for a ping, and after a timeout */
	void *data;
	int64_t timeout;
	int64_t deadline;
	int64_t busy_until; /* 0 until the worker reports progress with it */
	int64_t trial_end;  /* until then, no other suspect is sent */
	unsigned crashes;
	unsigned failed_trials;
	unsigned sends;
};

struct dispatcher {
	struct thread_pool *pool;
	char **environment;
	enum slow_transfers slow_transfers;
	int wake; /* an eventfd */

	GMutex lock;	  /* guards the next three */
	GQueue submitted; /* struct task *, as in the queues below */
	GVariant *new_settings;
	bool stopping;

	/* Only the dispatcher's thread uses the rest. */
	struct worker_process worker;
	struct message settings;
	bool has_started;
	bool needs_settings;
	bool socket_full;
	uint64_t last_id;
	GQueue unsent;
	GQueue sent; /* a task that timed out stays until the worker answers */
};

/* A worker that is being disposed of in the pool. */
struct old_worker {
	struct thread_pool *pool;
	struct worker_process process;
	const char *fault; /* why it was killed; NULL if it died */
	GQueue failed;	   /* the tasks that will not be sent again */
};

static struct task *task_new(enum message_kind kind, int64_t timeout)
{
	struct task *task = g_new0(struct task, 1);

	task->message = MESSAGE_NEW(kind);
	task->timeout = timeout;
	task->deadline = g_get_monotonic_time() + timeout;

	/* The worker needs time to report why, or to find a stale fallback. */
	task->message.deadline =
		task->deadline - MIN(timeout / 8, ANSWER_MARGIN);
	return task;
}

/* Runs in the pool. */
static void task_finish(void *data)
{
	struct task *task = data;

	if (task->done)
		task->done(task->error ? NULL : &task->message, task->error,
			   task->data);
	message_clear(&task->message);
	g_clear_error(&task->error);
	g_free(task);
}

static void fail_all(struct thread_pool *pool, GQueue *tasks,
		     const GError *error)
{
	for (struct task *task; (task = g_queue_pop_head(tasks));) {
		task->error = g_error_copy(error);
		thread_pool_push(pool, task_finish, task);
	}
}

/* Runs in the pool, as an exiting process may have to wait for the disk. */
static void reap_worker(void *data)
{
	g_autofree struct old_worker *old = data;
	int status = worker_process_end(&old->process, 0);
	g_autofree char *cause = old->fault
					 ? g_strdup(old->fault)
					 : worker_process_describe_exit(status);
	g_autoptr(GError) error = NULL;

	if (*cause)
		log_write(old->fault ? LOG_LEVEL_INFO : LOG_LEVEL_WARNING,
			  "the worker %s; a new one takes over", cause);
	error_set(&error, CHARTFS_ERROR_UNAVAILABLE,
		  "the worker %s, and not for the first time", cause);
	fail_all(old->pool, &old->failed, error);
}

static bool is_suspect(const struct task *task)
{
	return task->crashes >= SUSPECT_CRASHES;
}

/* Counts a crash against the tasks in flight. Returns any that is to blame. */
static const struct task *find_culprit(GQueue *sent)
{
	int64_t now = g_get_monotonic_time();
	const struct task *culprit = NULL;

	for (GList *link = sent->head; link; link = link->next) {
		struct task *task = link->data;

		task->crashes++;
		task->failed_trials += now < task->trial_end;
		if ((sent->length == 1 && is_suspect(task)) ||
		    task->failed_trials >= MAX_FAILED_TRIALS)
			culprit = task;
	}
	return culprit;
}

/* Kills the worker and requeues its tasks. An empty fault is not logged. */
static void replace_worker(struct dispatcher *dispatcher, const char *fault)
{
	struct old_worker old = { dispatcher->pool, dispatcher->worker, fault,
				  G_QUEUE_INIT };
	const struct task *culprit =
		fault ? NULL : find_culprit(&dispatcher->sent);

	worker_process_kill(&dispatcher->worker);
	dispatcher->worker = WORKER_PROCESS_NONE;

	/* The last to be sent is the likeliest culprit, and so goes first. */
	for (struct task *task; (task = g_queue_pop_head(&dispatcher->sent));) {
		bool retry = task->done && task != culprit &&
			     task->sends < MAX_SENDS;

		task->busy_until = 0;
		g_queue_push_head(retry ? &dispatcher->unsent : &old.failed,
				  task);
	}
	thread_pool_push(old.pool, reap_worker, g_memdup2(&old, sizeof(old)));
}

/* Returns false without an error if message has to wait. */
static bool send_message(struct dispatcher *dispatcher,
			 const struct message *message, GError **error)
{
	/* A dead worker is noticed later, after its last answer is read. */
	if (message_send(dispatcher->worker.socket, message) ||
	    errno == EPIPE || errno == ECONNRESET)
		return true;
	if (errno != EAGAIN)
		return fail_errno(error, "cannot reach the worker");
	dispatcher->socket_full = true;
	return false;
}

static bool send_task(struct dispatcher *dispatcher, struct task *task)
{
	if (!dispatcher->worker.pid) {
		if (!worker_process_start(&dispatcher->worker,
					  dispatcher->environment,
					  &task->error))
			return false;
		metrics_add(METRIC_WORKER_RESTARTS, dispatcher->has_started);
		dispatcher->has_started = true;
		dispatcher->needs_settings = true;
	}
	if (dispatcher->needs_settings &&
	    !send_message(dispatcher, &dispatcher->settings, &task->error))
		return false;
	dispatcher->needs_settings = false;

	task->message.id = ++dispatcher->last_id;
	return send_message(dispatcher, &task->message, &task->error);
}

/* When the next suspect may be sent. An answer ends a trial early. */
static int64_t trial_end(const struct dispatcher *dispatcher)
{
	int64_t end = 0;

	for (GList *link = dispatcher->sent.head; link; link = link->next)
		end = MAX(end, ((const struct task *)link->data)->trial_end);
	return end;
}

static void note_sent(struct dispatcher *dispatcher, struct task *task)
{
	/* Each trial is longer, in case the crash takes time to come. */
	if (is_suspect(task))
		task->trial_end =
			g_get_monotonic_time() +
			(FIRST_TRIAL << (task->crashes - SUSPECT_CRASHES));
	task->sends++;
	g_queue_push_tail(&dispatcher->sent, task);
}

/* Returns the time at which to call it again, or INT64_MAX. */
static int64_t send_tasks(struct dispatcher *dispatcher)
{
	int64_t again = INT64_MAX;

	dispatcher->socket_full = false;
	for (GList *link = dispatcher->unsent.head, *next; link; link = next) {
		struct task *task = link->data;
		int64_t turn = is_suspect(task) ? trial_end(dispatcher) : 0;

		next = link->next;
		if (turn > g_get_monotonic_time()) {
			again = turn;
			continue;
		}
		if (send_task(dispatcher, task))
			note_sent(dispatcher, task);
		else if (task->error)
			thread_pool_push(dispatcher->pool, task_finish, task);
		else
			break;
		g_queue_delete_link(&dispatcher->unsent, link);
	}
	return again;
}

static GList *find_sent(const struct dispatcher *dispatcher, uint64_t id)
{
	/* Stalled tasks gather at the head; answers are mostly for new ones. */
	GList *link = dispatcher->sent.tail;

	while (link && ((struct task *)link->data)->message.id != id)
		link = link->prev;
	return link;
}

/* Moves the callback of the task that answer is for into answer. */
static void match_answer(struct dispatcher *dispatcher, struct task *answer)
{
	GList *link = find_sent(dispatcher, answer->message.id);
	if (!link)
		return;

	struct task *task = link->data;
	answer->done = g_steal_pointer(&task->done);
	answer->data = task->data;
	g_queue_delete_link(&dispatcher->sent, link);
	task_finish(task);
}

static void note_progress(struct dispatcher *dispatcher, uint64_t id)
{
	GList *link = find_sent(dispatcher, id);
	if (!link)
		return;

	/* The worker allows a silence of one timeout, and then has to answer.
	 */
	struct task *task = link->data;
	task->busy_until = g_get_monotonic_time() + 2 * task->timeout;
	if (dispatcher->slow_transfers == SLOW_TRANSFERS_AWAIT) {
		task->deadline = task->busy_until;
		task->message.deadline = task->deadline - task->timeout;
	}
}

static void receive_answer(struct dispatcher *dispatcher)
{
	struct task *answer = task_new(MESSAGE_REPLY, 0);
	struct message *message = &answer->message;
	enum message_status status =
		message_receive(dispatcher->worker.socket, message);

	if (status == RECEIVE_INCOMPLETE)
		error_set_errno(&answer->error,
				"cannot take the worker's answer");
	else if (message->kind != MESSAGE_REPLY &&
		 message->kind != MESSAGE_PROGRESS)
		answer->error = message_error(message);

	if (status == RECEIVE_CLOSED) {
		replace_worker(dispatcher, NULL);
	} else if (message->kind == MESSAGE_RESTART) {
		replace_worker(dispatcher, "lost its cache directory");
	} else if (message->kind == MESSAGE_NEEDS_RUNNER) {
		replace_worker(dispatcher, "needs a new helper runner");
	} else if (message->kind == MESSAGE_PROGRESS) {
		note_progress(dispatcher, message->id);
	} else if (answer->error && message->id == 0) {
		/* The worker could not start, so a retry would fail too. */
		fail_all(dispatcher->pool, &dispatcher->sent, answer->error);
		replace_worker(dispatcher, "");
	} else if (status != RECEIVE_EMPTY) {
		match_answer(dispatcher, answer);
	}
	thread_pool_push(dispatcher->pool, task_finish, answer);
}

/* Times out overdue tasks and returns true if there were any. Lowers *next. */
static bool expire(struct dispatcher *dispatcher, GQueue *tasks, int64_t now,
		   int64_t *next)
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
			struct task *answer = task_new(MESSAGE_FAILURE, 0);
			answer->done = g_steal_pointer(&task->done);
			answer->data = task->data;
			error_set(&answer->error, CHARTFS_ERROR_TIMEOUT,
				  "no answer within the deadline of %gs%s",
				  (double)task->timeout / G_TIME_SPAN_SECOND,
				  task->busy_until > now
					  ? "; the transfer is still under way"
					  : "");
			thread_pool_push(dispatcher->pool, task_finish, answer);
			expired = true;
		}
		if (tasks == &dispatcher->unsent) {
			g_queue_delete_link(tasks, link);
			task_finish(task);
		}
	}
	return expired;
}

/* When the worker counts as stuck unless it answers first; or INT64_MAX. */
static int64_t stuck_time(const struct dispatcher *dispatcher)
{
	int64_t overdue = INT64_MAX;
	int64_t ping = INT64_MAX;
	bool awaited = false;

	for (GList *link = dispatcher->sent.head; link; link = link->next) {
		const struct task *task = link->data;
		if (task->done)
			awaited = true;
		else if (task->message.kind == MESSAGE_PING)
			ping = MIN(ping, task->deadline);
		else
			overdue = MIN(overdue,
				      MAX(task->deadline, task->busy_until));
	}
	if (overdue == INT64_MAX)
		return ping;

	bool useful = awaited && !dispatcher->socket_full;
	return MIN(ping,
		   overdue + (useful ? STUCK_TASK_TIMEOUT : PING_TIMEOUT));
}

/* Returns the time at which to call it again. */
static int64_t keep_deadlines(struct dispatcher *dispatcher)
{
	int64_t now = g_get_monotonic_time();
	int64_t next = INT64_MAX;

	expire(dispatcher, &dispatcher->unsent, now, &next);
	if (expire(dispatcher, &dispatcher->sent, now, &next)) {
		g_queue_push_head(&dispatcher->unsent,
				  task_new(MESSAGE_PING, PING_TIMEOUT));
		return now;
	}

	int64_t stuck = stuck_time(dispatcher);
	if (stuck > now)
		return MIN(next, stuck);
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
	eventfd_t unused;

	poll(fds, 2, (int)CLAMP(left_ms, 0, INT_MAX));
	if (fds[0].revents)
		eventfd_read(dispatcher->wake, &unused);
	if (fds[1].revents & ~POLLOUT)
		receive_answer(dispatcher);
}

/* Returns false once the dispatcher is to stop. */
static bool collect_submitted(struct dispatcher *dispatcher)
{
	guard(&dispatcher->lock);

	for (struct task *task;
	     (task = g_queue_pop_head(&dispatcher->submitted));)
		g_queue_push_tail(&dispatcher->unsent, task);
	if (dispatcher->new_settings) {
		g_variant_unref(dispatcher->settings.body);
		dispatcher->settings.body =
			g_steal_pointer(&dispatcher->new_settings);
		dispatcher->needs_settings = true;
	}
	return !dispatcher->stopping;
}

static void fail_stopped(struct dispatcher *dispatcher, GQueue *tasks)
{
	g_autoptr(GError) error = NULL;

	error_set(&error, CHARTFS_ERROR_UNAVAILABLE, "chartfs is stopping");
	fail_all(dispatcher->pool, tasks, error);
}

/* The dispatcher's thread: the pool's first job, which lasts until the end. */
static void dispatch(void *data)
{
	struct dispatcher *dispatcher = data;

	while (collect_submitted(dispatcher)) {
		int64_t next_send = send_tasks(dispatcher);
		int64_t next_deadline = keep_deadlines(dispatcher);
		wait_until(dispatcher, MIN(next_send, next_deadline));
	}

	/* A trim that was submitted just before the end should still run. */
	if (dispatcher->worker.pid)
		send_tasks(dispatcher);
	fail_stopped(dispatcher, &dispatcher->sent);
	fail_stopped(dispatcher, &dispatcher->unsent);
	if (dispatcher->slow_transfers == SLOW_TRANSFERS_DETACH)
		worker_process_release(&dispatcher->worker,
				       FOLLOW_UP_TIMEOUT_MS);
	else
		worker_process_end(&dispatcher->worker, FOLLOW_UP_TIMEOUT_MS);
}

struct dispatcher *dispatcher_new(GVariant *settings,
				  enum slow_transfers slow_transfers,
				  GError **error)
{
	g_autoptr(GVariant) body = g_variant_ref_sink(settings);
	autofd int wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	struct thread_pool *pool = wake < 0 ? NULL : thread_pool_new();
	if (!pool)
		return fail_errno_null(error, "cannot start the engine");

	struct dispatcher *dispatcher = g_new0(struct dispatcher, 1);
	dispatcher->pool = pool;
	dispatcher->slow_transfers = slow_transfers;
	dispatcher->environment = worker_process_environment();
	dispatcher->wake = g_steal_fd(&wake);
	g_mutex_init(&dispatcher->lock);
	dispatcher->worker = WORKER_PROCESS_NONE;
	dispatcher->settings = MESSAGE_NEW(MESSAGE_SETTINGS);
	dispatcher->settings.body = g_steal_pointer(&body);
	dispatcher->settings.fds[0] = metrics_share();
	thread_pool_push(pool, dispatch, dispatcher);
	return dispatcher;
}

void dispatcher_free(struct dispatcher *dispatcher)
{
	g_mutex_lock(&dispatcher->lock);
	dispatcher->stopping = true;
	g_mutex_unlock(&dispatcher->lock);
	eventfd_write(dispatcher->wake, 1);
	thread_pool_free(dispatcher->pool);

	message_clear(&dispatcher->settings);
	g_clear_pointer(&dispatcher->new_settings, g_variant_unref);
	g_strfreev(dispatcher->environment);
	fd_close(&dispatcher->wake);
	g_mutex_clear(&dispatcher->lock);
	g_free(dispatcher);
}

void dispatcher_reconfigure(struct dispatcher *dispatcher, GVariant *settings)
{
	guard(&dispatcher->lock);

	g_clear_pointer(&dispatcher->new_settings, g_variant_unref);
	dispatcher->new_settings = g_variant_ref_sink(settings);
}

void dispatcher_submit(struct dispatcher *dispatcher, enum message_kind kind,
		       GVariant *body, int64_t timeout, reply_callback *done,
		       void *data)
{
	struct task *task = task_new(kind, timeout);

	task->message.body = body ? g_variant_ref_sink(body) : NULL;
	task->done = done;
	task->data = data;

	/* Stay locked, since done may lead to dispatcher_free() at once. */
	guard(&dispatcher->lock);
	GQueue refused = G_QUEUE_INIT;
	g_queue_push_tail(
		dispatcher->stopping ? &refused : &dispatcher->submitted, task);
	if (dispatcher->stopping)
		fail_stopped(dispatcher, &refused);
	eventfd_write(dispatcher->wake, 1);
}
