#include "fetch/worker/main.h"

#include "base/config.h"
#include "base/error.h"
#include "base/log.h"
#include "base/metrics.h"
#include "base/timing.h"
#include "fetch/protocol/message.h"
#include "fetch/worker/common/ttl_table.h"
#include "fetch/worker/http/http.h"
#include "fetch/worker/sandbox.h"
#include "fetch/worker/serve.h"
#include "index/cache.h"
#include "index/quota.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

struct worker {
	/* What each task starts from; only the main thread uses it. */
	struct job job;

	pthread_mutex_t lock; /* guards the rest */
	pthread_cond_t changed;
	unsigned tasks;
	unsigned follow_ups;   /* tasks that go on after their answer */
	pthread_t last_thread; /* the latest to finish, not yet joined */
	bool has_last_thread;
};

/* One message, served by a thread of its own so that it delays no other. */
struct task {
	struct worker *worker;
	struct job job; /* holds a reference to the config */
	struct message message;
	bool following_up;
};

static call_handler *const handlers[] = {
	[CALL_PLAN] = serve_plan,
	[CALL_GIT] = serve_git,
	[CALL_LISTING] = serve_listing,
	[CALL_REPOSITORIES] = serve_helm_repositories,
	[CALL_LOCK] = serve_helm_lock,
};

static void send_failure(uint64_t id, const GError *error)
{
	g_auto(message_t) failure = MESSAGE_INIT;

	failure.id = id;
	message_set_error(&failure, error);
	message_send(WORKER_FD, &failure);
}

static void send_bare(enum message_kind kind, uint64_t id)
{
	struct message message = MESSAGE_INIT;

	message.kind = kind;
	message.id = id;
	message_send(WORKER_FD, &message);
}

/* Sends reply, which it clears, or else error. */
static void answer(const struct task *task, struct message *reply,
		   const GError *error)
{
	g_autoptr(GError) unsent = NULL;

	reply->kind = MESSAGE_REPLY;
	reply->id = task->message.id;
	if (error && cache_is_replaced(task->job.cache)) {
		send_bare(MESSAGE_RESTART, reply->id);
	} else if (error) {
		send_failure(reply->id, error);
	} else if (!message_send(WORKER_FD, reply)) {
		error_set_errno(&unsent, "the worker cannot send its answer");
		send_failure(reply->id, unsent);
	}
	message_clear(reply);
}

/* Call it before answering, as the engine may take its leave right after. */
static void begin_follow_up(struct task *task)
{
	pthread_mutex_lock(&task->worker->lock);
	task->worker->follow_ups++;
	pthread_mutex_unlock(&task->worker->lock);
	task->following_up = true;
}

static void run_fetch(struct task *task)
{
	struct job *job = &task->job;
	struct message reply = MESSAGE_INIT;
	g_autoptr(request_t) request = NULL;
	g_autoptr(GError) error = NULL;
	g_autoptr(resolution_t) resolution =
		serve_fetch(job, task->message.body, &request, &reply, &error);

	if (resolution && resolution->follow_ups)
		begin_follow_up(task);
	answer(task, &reply, resolution ? NULL : error);
	if (task->following_up) {
		job->deadline = g_get_monotonic_time() + job->config->deadline;
		resolve_follow_up(job, request, resolution);
	}
}

static void run_call(struct task *task)
{
	unsigned call;
	g_autoptr(GVariant) arguments = NULL;
	g_variant_get(task->message.body, CALL_TYPE, &call, &arguments);
	g_assert(call < G_N_ELEMENTS(handlers));

	struct message reply = MESSAGE_INIT;
	g_autoptr(GError) error = NULL;
	GVariant *result =
		handlers[call](&task->job, arguments, &reply.fds[0], &error);
	reply.body = result ? g_variant_take_ref(result) : NULL;
	answer(task, &reply, result ? NULL : error);
}

/* A large cache may take any time, so the answer does not wait for it. */
static void run_trim(struct task *task)
{
	g_autoptr(GError) error = NULL;

	send_bare(MESSAGE_REPLY, task->message.id);
	if (!quota_trim(task->job.cache, task->job.config->max_size, &error))
		log_warning("cannot trim the cache: %s", error->message);
}

static void task_end(struct task *task)
{
	struct worker *worker = task->worker;
	bool followed_up = task->following_up;

	config_unref(task->job.config);
	message_clear(&task->message);
	g_free(task);

	pthread_mutex_lock(&worker->lock);
	worker->tasks--;
	worker->follow_ups -= followed_up;
	pthread_cond_signal(&worker->changed);
	pthread_mutex_unlock(&worker->lock);
}

/*
 * A thread runs the libraries' destructors after its task has ended, and
 * exit() must not overtake them. So each thread joins the one that finished
 * before it, and the main thread joins the last.
 */
static void join_last_thread(struct worker *worker)
{
	pthread_mutex_lock(&worker->lock);
	pthread_t last = worker->last_thread;
	bool exists = worker->has_last_thread;
	worker->last_thread = pthread_self();
	worker->has_last_thread = true;
	pthread_mutex_unlock(&worker->lock);

	if (exists)
		pthread_join(last, NULL);
}

static void *task_run(void *data)
{
	struct task *task = data;

	if (cache_is_replaced(task->job.cache))
		send_bare(MESSAGE_RESTART, task->message.id);
	else if (task->message.kind == MESSAGE_FETCH)
		run_fetch(task);
	else if (task->message.kind == MESSAGE_CALL)
		run_call(task);
	else
		run_trim(task);
	join_last_thread(task->worker);
	task_end(task);
	return NULL;
}

/* Takes what message holds. */
static bool task_start(struct worker *worker, struct message *message,
		       GError **error)
{
	struct task *task = g_new0(struct task, 1);

	task->worker = worker;
	task->job = worker->job;
	task->job.config = config_ref(worker->job.config);
	task->job.deadline = message->deadline;
	task->message = (struct message)MESSAGE_INIT;
	task->message.kind = message->kind;
	task->message.id = message->id;
	task->message.body = g_steal_pointer(&message->body);

	pthread_mutex_lock(&worker->lock);
	worker->tasks++;
	pthread_mutex_unlock(&worker->lock);
	if (message->kind == MESSAGE_TRIM)
		begin_follow_up(task);

	pthread_t thread;
	errno = pthread_create(&thread, NULL, task_run, task);
	if (errno != 0) {
		error_set_errno(error, "the worker cannot start a thread");
		task_end(task);
		return false;
	}
	return true;
}

static bool set_up(struct job *job, const char *cache, bool ambient,
		   GError **error)
{
	/* In between, since the directory may have to be created. */
	if (!sandbox_drop_privileges(error))
		return false;
	job->cache = cache_open(cache, error);
	if (!job->cache || !sandbox_confine(cache_path(job->cache), error))
		return false;

	job->ambient = ambient;
	job->salt = cache_salt(job->cache);
	job->connections = http_pool_new();
	job->ttl_table = ttl_table_new();
	return true;
}

static bool apply_settings(struct job *job, const struct message *settings,
			   GError **error)
{
	g_autofree char *cache = NULL;
	g_autofree char *path = NULL;
	g_autoptr(GVariant) text = NULL;
	gboolean offline;
	gboolean ambient;
	unsigned level;
	unsigned format;
	g_variant_get(settings->body, SETTINGS_FORMAT, &cache, &path, &text,
		      &offline, &ambient, &level, &format);
	log_configure(level, format);

	if (!job->cache) {
		if (settings->fds[0] >= 0)
			metrics_attach(settings->fds[0]);
		if (!set_up(job, cache, ambient, error))
			return false;
	}

	g_autoptr(GBytes) bytes = g_variant_get_data_as_bytes(text);
	struct config *config = config_parse(path, bytes, error);
	if (!config)
		return false;
	g_clear_pointer(&job->config, config_unref);
	job->config = config;
	job->offline = offline || config->offline;
	return true;
}

/* Returns false if the worker cannot go on. */
static bool handle(struct worker *worker, struct message *message,
		   enum message_status status)
{
	g_autoptr(GError) error = NULL;

	if (status == RECEIVE_INCOMPLETE)
		error_set_errno(&error, "the worker cannot take a message");
	else if (message->kind == MESSAGE_SETTINGS)
		apply_settings(&worker->job, message, &error);
	else if (message->kind == MESSAGE_PING)
		send_bare(MESSAGE_REPLY, message->id);
	else
		task_start(worker, message, &error);

	if (error)
		send_failure(message->id, error);
	return !error || message->kind != MESSAGE_SETTINGS;
}

/*
 * Even a worker that has failed reads on until the engine hangs up. Leaving
 * with messages unread would reset the socket, and lose the reason.
 */
static void serve(struct worker *worker)
{
	for (bool working = true;;) {
		g_auto(message_t) message = MESSAGE_INIT;
		enum message_status status =
			message_receive(WORKER_FD, &message);
		if (status == RECEIVE_CLOSED)
			return;
		working = working && handle(worker, &message, status);
	}
}

/* Returns whether no task at all is left. */
static bool await_follow_ups(struct worker *worker)
{
	struct timespec end;
	clock_gettime(CLOCK_MONOTONIC, &end);
	end.tv_sec += ORPHAN_FOLLOW_UP_TIMEOUT_S;

	int waited = 0;
	pthread_mutex_lock(&worker->lock);
	while (worker->follow_ups > 0 && waited == 0)
		waited = pthread_cond_clockwait(&worker->changed, &worker->lock,
						CLOCK_MONOTONIC, &end);
	bool idle = worker->tasks == 0;
	pthread_mutex_unlock(&worker->lock);
	return idle;
}

static bool has_engine(void)
{
	int type = 0;
	socklen_t size = sizeof(type);

	getsockopt(WORKER_FD, SOL_SOCKET, SO_TYPE, &type, &size);
	return type == SOCK_SEQPACKET;
}

int worker_main(int argc, char **argv)
{
	static struct worker worker = {
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.changed = PTHREAD_COND_INITIALIZER,
	};

	(void)argv;
	if (argc != 1 || !has_engine()) {
		log_error(WORKER_NAME " is started by chartfs, not by hand");
		return EXIT_FAILURE;
	}

	/* If the parent is gone already, the closed socket says so. */
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	prctl(PR_SET_NAME, WORKER_NAME);
	fcntl(WORKER_FD, F_SETFD, FD_CLOEXEC);
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);

	serve(&worker);
	bool idle = await_follow_ups(&worker);
	join_last_thread(&worker);

	/* Exit handlers would pull libraries from under the abandoned tasks. */
	if (!idle)
		_exit(EXIT_SUCCESS);
	return EXIT_SUCCESS;
}
