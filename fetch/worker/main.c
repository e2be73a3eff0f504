#include "fetch/worker/main.h"

#include "base/config.h"
#include "base/error.h"
#include "base/log.h"
#include "base/metrics.h"
#include "base/timing.h"
#include "base/user.h"
#include "fetch/protocol/calls.h"
#include "fetch/protocol/inspect_call.h"
#include "fetch/protocol/message.h"
#include "fetch/worker/auth/credentials.h"
#include "fetch/worker/auth/helper_runner.h"
#include "fetch/worker/common/sandbox.h"
#include "fetch/worker/common/scheduler.h"
#include "fetch/worker/common/ttl_table.h"
#include "fetch/worker/detach.h"
#include "fetch/worker/http/http.h"
#include "fetch/worker/inspector.h"
#include "fetch/worker/resolve/unpacked.h"
#include "fetch/worker/task.h"
#include "index/cache.h"

#include <fcntl.h>
#include <malloc.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

/* Larger blocks go back to the system as soon as they are freed. */
#define MMAP_THRESHOLD (128 << 10)

/* glibc's default is eight for each core, and each keeps freed memory. */
#define MAX_ARENAS 4

/* What the engine's latest MESSAGE_SETTINGS has set up. */
struct worker {
	struct job job; /* each task starts from a copy */
	enum slow_transfers slow_transfers;
};

static bool change_user(uid_t user, GError **error)
{
	if (!user_become(user, user, error))
		return false;

	/* ssh reads its key through our folder in /proc. */
	prctl(PR_SET_DUMPABLE, 1);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	return true;
}

static bool set_up(struct job *job, const char *cache, bool ambient,
		   GError **error)
{
	job->ambient = ambient;

	g_auto(GStrv) configs = credentials_registry_configs(job);
	if (!helper_runner_start(configs, cache, error))
		return false;

	/* Landlock comes last, because the cache may have to be created. */
	if (!sandbox_drop_privileges(error))
		return false;
	job->cache = cache_open(cache, error);
	if (!job->cache || !sandbox_confine(cache_path(job->cache), error))
		return false;

	job->salt = cache_salt(job->cache);
	job->connections = http_pool_new();
	job->ttl_table = ttl_table_new();
	return true;
}

static bool apply_settings(struct worker *worker,
			   const struct message *settings, GError **error)
{
	struct job *job = &worker->job;
	g_autofree char *cache = NULL;
	g_autofree char *path = NULL;
	g_autoptr(GVariant) text = NULL;
	gboolean offline;
	gboolean ambient;
	unsigned level;
	unsigned format;
	unsigned slow_transfers;
	unsigned user;
	g_variant_get(settings->body, SETTINGS_FORMAT, &cache, &path, &text,
		      &offline, &ambient, &level, &format, &slow_transfers,
		      &user);
	worker->slow_transfers = slow_transfers;
	log_configure(level, format);

	g_autoptr(GBytes) bytes = g_variant_get_data_as_bytes(text);
	struct config *config = config_parse(path, bytes, error);
	if (!config)
		return false;
	g_clear_pointer(&job->config, config_unref);
	job->config = config;
	job->offline = offline || config->offline;
	if (job->cache)
		return true;

	if (settings->fds[0] >= 0)
		metrics_attach(settings->fds[0]);
	return change_user(user, error) && set_up(job, cache, ambient, error);
}

/* Returns false if the worker cannot go on. */
static bool handle(struct worker *worker, struct message *message,
		   enum message_status status)
{
	g_autoptr(GError) error = NULL;

	if (status == RECEIVE_INCOMPLETE)
		error_set_errno(&error, "the worker cannot take a message");
	else if (message->kind == MESSAGE_SETTINGS)
		apply_settings(worker, message, &error);
	else if (message->kind == MESSAGE_PING)
		task_send_empty(MESSAGE_REPLY, message->id);
	else
		task_submit(&worker->job, worker->slow_transfers, message);

	if (error)
		message_send_error(WORKER_FD, message->id, error);
	return !error || message->kind != MESSAGE_SETTINGS;
}

/* Does the periodic work until a message comes, or nothing is left to do. */
static void tick_until_message(void)
{
	struct pollfd engine = { .fd = WORKER_FD, .events = POLLIN };

	for (;;) {
		bool busy = scheduler_tick();
		busy |= unpacked_sweep();
		if (poll(&engine, 1, WORKER_TICK_MS) != 0)
			return;
		if (!busy)
			break;
	}
	malloc_trim(0);
}

/*
 * Even a worker that has failed reads on until the engine hangs up. Exiting
 * with messages unread would reset the socket, and lose the reason.
 */
static void serve(struct worker *worker)
{
	for (bool working = true;;) {
		tick_until_message();

		g_auto(message_t) message = MESSAGE_NEW(MESSAGE_PING);
		enum message_status status =
			message_receive(WORKER_FD, &message);
		if (status == RECEIVE_CLOSED)
			return;
		working = working && handle(worker, &message, status);
	}
}

/* Does what is left to do after the engine has hung up. */
static void finish(const struct worker *worker)
{
	if (worker->slow_transfers == SLOW_TRANSFERS_DETACH) {
		scheduler_await_follow_ups(g_get_monotonic_time() +
					   DETACH_DELAY);
		detach_and_finish(&worker->job);
	}
	scheduler_await_follow_ups(g_get_monotonic_time() +
				   SECONDS(ORPHAN_FOLLOW_UP_TIMEOUT_S));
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
	mallopt(M_MMAP_THRESHOLD, MMAP_THRESHOLD);
	mallopt(M_ARENA_MAX, MAX_ARENAS);

	/* Tasks may outlive this function. */
	static struct worker worker;
	serve(&worker);
	finish(&worker);
	helper_runner_stop();

	/* Exit handlers would shut down libraries that tasks still use. */
	if (!scheduler_stop())
		_exit(EXIT_SUCCESS);
	return EXIT_SUCCESS;
}
