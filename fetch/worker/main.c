#include "fetch/worker/main.h"

#include "base/config.h"
#include "base/error.h"
#include "base/guard.h"
#include "base/log.h"
#include "base/metrics.h"
#include "base/timing.h"
#include "fetch/protocol/inspect_call.h"
#include "fetch/protocol/message.h"
#include "fetch/worker/common/ttl_table.h"
#include "fetch/worker/http/http.h"
#include "fetch/worker/inspector.h"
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

/* One message, served by a thread of its own so that it delays no other. */
struct task {
	struct job job; /* holds a reference to the config */
	struct message message;
	bool following_up; /* it goes on working after its answer */
};

static struct {
	GMutex lock; /* guards the rest */
	GCond changed;
	unsigned running;
	unsigned following_up;
	pthread_t last_thread; /* the latest to finish, not yet joined */
	bool has_last_thread;
} tasks;

static call_handler *const handlers[] = {
	[CALL_PLAN] = serve_plan,
	[CALL_GIT] = serve_git,
	[CALL_LISTING] = serve_listing,
	[CALL_REPOSITORIES] = serve_helm_repositories,
	[CALL_LOCK] = serve_helm_lock,
};

static void send_empty(enum message_kind kind, uint64_t id)
{
	struct message message = MESSAGE_NEW(kind);

	message.id = id;
	message_send(WORKER_FD, &message);
}

/* Sends reply, which it clears, or else error. */
static void answer(const struct task *task, struct message *reply,
		   const GError *error)
{
	g_autoptr(GError) unsent = NULL;

	reply->id = task->message.id;
	if (!error && !message_send(WORKER_FD, reply))
		error_set_errno(&unsent, "the worker cannot send its answer");
	if (error && cache_is_replaced(task->job.cache))
		send_empty(MESSAGE_RESTART, reply->id);
	else if (error || unsent)
		message_send_error(WORKER_FD, reply->id, error ?: unsent);
	message_clear(reply);
}

/* Call this before answering, since the engine may hang up right after. */
static void begin_follow_up(struct task *task)
{
	guard(&tasks.lock);
	tasks.following_up++;
	task->following_up = true;
}

static void run_fetch(struct task *task)
{
	struct job *job = &task->job;
	struct message reply = MESSAGE_NEW(MESSAGE_REPLY);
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

	struct message reply = MESSAGE_NEW(MESSAGE_REPLY);
	g_autoptr(GError) error = NULL;
	GVariant *result =
		handlers[call](&task->job, arguments, &reply.fds[0], &error);
	reply.body = result ? g_variant_take_ref(result) : NULL;
	answer(task, &reply, result ? NULL : error);
}

/* Trimming a large cache takes long, so the answer is sent first. */
static void run_trim(struct task *task)
{
	g_autoptr(GError) error = NULL;

	send_empty(MESSAGE_REPLY, task->message.id);
	if (!quota_trim(task->job.cache, task->job.config->max_size, &error))
		log_warning("cannot trim the cache: %s", error->message);
}

static void task_end(struct task *task)
{
	bool followed_up = task->following_up;

	config_unref(task->job.config);
	message_clear(&task->message);
	g_free(task);

	guard(&tasks.lock);
	tasks.running--;
	tasks.following_up -= followed_up;
	g_cond_signal(&tasks.changed);
}

/*
 * A thread runs the libraries' destructors after its task has ended, and
 * exit() must not overtake them. So each thread joins the one that finished
 * before it, and the main thread joins the last.
 */
static void join_last_thread(void)
{
	g_mutex_lock(&tasks.lock);
	pthread_t last = tasks.last_thread;
	bool exists = tasks.has_last_thread;
	tasks.last_thread = pthread_self();
	tasks.has_last_thread = true;
	g_mutex_unlock(&tasks.lock);

	if (exists)
		pthread_join(last, NULL);
}

static void *task_run(void *data)
{
	struct task *task = data;

	if (cache_is_replaced(task->job.cache))
		send_empty(MESSAGE_RESTART, task->message.id);
	else if (task->message.kind == MESSAGE_FETCH)
		run_fetch(task);
	else if (task->message.kind == MESSAGE_CALL)
		run_call(task);
	else
		run_trim(task);
	join_last_thread();
	task_end(task);
	return NULL;
}

/* Takes message's body. */
static void task_start(const struct job *job, struct message *message,
		       GError **error)
{
	struct task *task = g_new0(struct task, 1);

	task->job = *job;
	task->job.config = config_ref(job->config);
	task->job.deadline = message->deadline;
	task->message = MESSAGE_NEW(message->kind);
	task->message.id = message->id;
	task->message.body = g_steal_pointer(&message->body);

	g_mutex_lock(&tasks.lock);
	tasks.running++;
	g_mutex_unlock(&tasks.lock);
	if (message->kind == MESSAGE_TRIM)
		begin_follow_up(task);

	pthread_t thread;
	errno = pthread_create(&thread, NULL, task_run, task);
	if (errno != 0) {
		error_set_errno(error, "the worker cannot start a thread");
		task_end(task);
	}
}

static bool set_up(struct job *job, const char *cache, bool ambient,
		   GError **error)
{
	/* Landlock comes last, because the cache may have to be created. */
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
static bool handle(struct job *job, struct message *message,
		   enum message_status status)
{
	g_autoptr(GError) error = NULL;

	if (status == RECEIVE_INCOMPLETE)
		error_set_errno(&error, "the worker cannot take a message");
	else if (message->kind == MESSAGE_SETTINGS)
		apply_settings(job, message, &error);
	else if (message->kind == MESSAGE_PING)
		send_empty(MESSAGE_REPLY, message->id);
	else
		task_start(job, message, &error);

	if (error)
		message_send_error(WORKER_FD, message->id, error);
	return !error || message->kind != MESSAGE_SETTINGS;
}

/*
 * Even a worker that has failed reads on until the engine hangs up. Exiting
 * with messages unread would reset the socket, and lose the reason.
 */
static void serve(void)
{
	/* Each task starts from a copy. Tasks may outlive this function. */
	static struct job job;

	for (bool working = true;;) {
		g_auto(message_t) message = MESSAGE_NEW(MESSAGE_PING);
		enum message_status status =
			message_receive(WORKER_FD, &message);
		if (status == RECEIVE_CLOSED)
			return;
		working = working && handle(&job, &message, status);
	}
}

/* Returns whether no task at all is left. */
static bool await_follow_ups(void)
{
	int64_t end =
		g_get_monotonic_time() + SECONDS(ORPHAN_FOLLOW_UP_TIMEOUT_S);
	guard(&tasks.lock);

	for (bool in_time = true; in_time && tasks.following_up > 0;)
		in_time = g_cond_wait_until(&tasks.changed, &tasks.lock, end);
	return tasks.running == 0;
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
	bool inspects = argc == 2 && g_str_equal(argv[1], INSPECTOR_OPTION);
	if ((argc != 1 && !inspects) || !has_engine()) {
		log_error(WORKER_NAME " is started by chartfs, not by hand");
		return EXIT_FAILURE;
	}
	if (inspects)
		inspector_run();

	/* If the parent is gone already, the closed socket says so. */
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	prctl(PR_SET_NAME, WORKER_NAME);
	fcntl(WORKER_FD, F_SETFD, FD_CLOEXEC);
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);

	serve();
	bool idle = await_follow_ups();
	join_last_thread();

	/* Exit handlers would shut down libraries that tasks still use. */
	if (!idle)
		_exit(EXIT_SUCCESS);
	return EXIT_SUCCESS;
}
