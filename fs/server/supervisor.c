#include "fs/server/supervisor.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/metrics.h"
#include "base/timing.h"
#include "fetch/client/worker_process.h"
#include "fs/fuse/device.h"
#include "fs/mount/mountpoint.h"
#include "fs/mount/namespace.h"
#include "fs/mount/socketpair.h"
#include "fs/server/daemonize.h"
#include "fs/server/signals.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define FOREVER (-1) /* as a timeout, which is otherwise in milliseconds */

/* Callers are blocked during a restart, so the attempts are limited. */
#define RESTART_ATTEMPTS 20

enum event {
	EVENT_REPORT = 1 << 0,	 /* the server has started, or failed to */
	EVENT_EXIT = 1 << 1,	 /* no filesystem process is running */
	EVENT_FLUSHED = 1 << 2,	 /* the child of flush() has ended */
	EVENT_STOP = 1 << 3,	 /* a signal has asked us to stop */
	EVENT_FINISHED = 1 << 4, /* the command has ended */
};

struct supervisor {
	const struct supervisor_options *options;
	const char *path;
	dev_t device;
	struct state *state;
	int signals;
	bool stopping;
	pid_t flusher;

	pid_t server;	 /* 0 when there is none */
	int exit_status; /* how the last one ended */
	int socket;
	unsigned restart_count;
};

/* Reaps any child, since a container's first process inherits orphans. */
static void reap(struct supervisor *self)
{
	int status;

	for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
		if (pid == self->server) {
			self->server = 0;
			self->exit_status = status;
		} else if (pid == self->flusher) {
			self->flusher = 0;
		}
	}
}

static void take_signals(struct supervisor *self)
{
	for (int number; (number = signals_take(self->signals));) {
		if (number == SIGCHLD)
			reap(self);
		else if (number != SIGHUP)
			self->stopping = true;
		else if (self->server)
			kill(self->server, SIGHUP);
	}
}

/* Waits for any of the events, and returns those that have happened. */
static unsigned await(struct supervisor *self, unsigned events, int timeout)
{
	int64_t deadline = g_get_monotonic_time() / 1000 + timeout;
	struct pollfd fds[] = {
		{ events & EVENT_REPORT ? self->socket : -1, POLLIN, 0 },
		{ events & EVENT_FINISHED ? self->options->command : -1, POLLIN,
		  0 },
		{ self->signals, POLLIN, 0 },
		{ self->state ? state_fd(self->state) : -1, POLLIN, 0 },
	};

	for (;;) {
		take_signals(self);
		if (self->state)
			state_collect(self->state);

		unsigned found = (fds[0].revents ? EVENT_REPORT : 0) |
				 (fds[1].revents ? EVENT_FINISHED : 0) |
				 (self->server ? 0 : EVENT_EXIT) |
				 (self->flusher ? 0 : EVENT_FLUSHED) |
				 (self->stopping ? EVENT_STOP : 0);
		int left = (int)(deadline - g_get_monotonic_time() / 1000);

		if (found & events || (timeout != FOREVER && left <= 0))
			return found & events;
		poll(fds, G_N_ELEMENTS(fds),
		     timeout == FOREVER ? FOREVER : left);
	}
}

G_GNUC_NORETURN static void become_server(struct supervisor *self, int socket)
{
	struct session_options options = self->options->session;

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	prctl(PR_SET_NAME, "chartfs-server");
	close(self->socket);
	close(self->signals);

	options.filesystem.restart_count = self->restart_count;
	exit(session_run(&options, self->options->connection, self->state,
			 socket));
}

static bool spawn_server(struct supervisor *self, GError **error)
{
	autofd int theirs = -1;
	if (!socketpair_open(&self->socket, &theirs, error))
		return false;

	state_collect(self->state);
	pid_t pid = fork();
	if (pid < 0)
		return fail_errno(error, "cannot start the filesystem process");
	if (pid == 0)
		become_server(self, theirs);
	self->server = pid;
	return true;
}

static void stop_server(struct supervisor *self)
{
	fd_close(&self->socket);
	if (await(self, EVENT_EXIT, STOP_TIMEOUT_MS))
		return;

	log_error("the filesystem process does not stop; killing it");
	kill(self->server, SIGKILL);
	self->exit_status = W_EXITCODE(0, SIGKILL);
	await(self, EVENT_EXIT, STOP_TIMEOUT_MS);
}

static bool start_server(struct supervisor *self, GError **error)
{
	bool started = spawn_server(self, error);

	if (started && !await(self, EVENT_REPORT, START_TIMEOUT_MS)) {
		kill(self->server, SIGKILL);
		started = fail(error, CHARTFS_ERROR_TIMEOUT,
			       "the filesystem process did not start within "
			       "%d seconds",
			       START_TIMEOUT_MS / 1000);
	}
	if (started && socketpair_await(self->socket, error))
		return true;
	stop_server(self);
	return false;
}

static bool restart_server(struct supervisor *self, GError **error)
{
	g_autofree char *cause =
		worker_process_describe_exit(self->exit_status);
	log_error("the filesystem process %s; starting another", cause);
	fd_close(&self->socket);

	for (int attempt = 1;; attempt++) {
		g_autoptr(GError) reason = NULL;
		self->restart_count++;
		if (start_server(self, &reason)) {
			log_info("serving %s again", self->path);
			return true;
		}
		if (attempt == RESTART_ATTEMPTS ||
		    error_is(reason, CHARTFS_ERROR_TIMEOUT) ||
		    await(self, EVENT_STOP, RESTART_DELAY_MS))
			return fail(error, reason->code, "%s", reason->message);
	}
}

/*
 * Someone may have removed our mount and put another in its place. A device
 * number tells them apart, but only for as long as the connection lasts.
 */
static bool is_attached(const struct supervisor *self)
{
	return self->device != 0 &&
	       mountpoint_device(self->path) == self->device &&
	       !device_has_ended(self->options->connection);
}

/* Returns when it is time to stop. Fails if the server cannot be restarted. */
static bool keep_serving(struct supervisor *self, GError **error)
{
	const struct supervisor_options *options = self->options;
	bool finished = false;

	for (;;) {
		unsigned events = await(self,
					EVENT_EXIT | EVENT_STOP |
						(finished ? 0 : EVENT_FINISHED),
					finished ? RESTART_DELAY_MS : FOREVER);
		finished |= (events & EVENT_FINISHED) != 0;

		if (events & EVENT_STOP || (finished && options->namespaces) ||
		    device_has_ended(options->connection))
			return true;
		if (events & EVENT_EXIT && !restart_server(self, error))
			return false;

		/* Other commands may have joined a mount that all can see. */
		if (finished && (!is_attached(self) ||
				 mountpoint_detach(self->path, false, NULL)))
			return true;
	}
}

/*
 * Makes the kernel write back open and mapped files. A child calls syncfs(),
 * because the supervisor must never block on the mount.
 */
static void flush(struct supervisor *self)
{
	pid_t pid = fork();

	if (pid == 0) {
		closefrom(STDIN_FILENO);
		_exit(syncfs(open(self->path, O_RDONLY | O_CLOEXEC)) < 0);
	}
	self->flusher = MAX(pid, 0);
	if (!await(self, EVENT_FLUSHED, FLUSH_TIMEOUT_MS))
		kill(self->flusher, SIGKILL);
}

static bool unmount(struct supervisor *self, GError **error)
{
	if (self->options->namespaces) {
		if (!namespace_join(self->options->namespaces, error))
			return false;
		self->device = mountpoint_device(self->path);
	}
	if (!is_attached(self))
		return true;

	if (self->server)
		flush(self);
	if (!mountpoint_detach(self->path, true, error))
		return false;
	await(self, EVENT_EXIT, DRAIN_TIMEOUT_MS);
	return true;
}

static bool prepare(struct supervisor *self, GError **error)
{
	/* In shared memory, the counters carry on across a restart. */
	autofd int counters = metrics_share();
	(void)counters;

	if (chdir("/") < 0)
		return fail_errno(error, "cannot set up the supervisor");
	self->signals = signals_open(error);
	if (self->signals >= 0)
		self->state = state_new(error);
	return self->state != NULL;
}

static void supervisor_free(struct supervisor *self)
{
	g_clear_pointer(&self->state, state_free);
	fd_close(&self->signals);
	fd_close(&self->socket);
	g_free(self);
}

struct supervisor *supervisor_start(const struct supervisor_options *options,
				    GError **error)
{
	struct supervisor *self = g_new(struct supervisor, 1);
	*self = (struct supervisor){
		.options = options,
		.path = options->session.filesystem.mount_path,
		.device = options->device,
		.signals = -1,
		.socket = -1,
	};

	if (!prepare(self, error) || !start_server(self, error)) {
		unmount(self, NULL);
		supervisor_free(self);
		return NULL;
	}
	log_info("serving %s", self->path);
	daemonize_notify_ready();
	return self;
}

static bool finish(struct supervisor *self)
{
	g_autoptr(GError) error = NULL;

	if (!unmount(self, &error))
		log_error("%s", error->message);
	stop_server(self);

	if (self->exit_status != 0) {
		g_autofree char *cause =
			worker_process_describe_exit(self->exit_status);
		log_error("the filesystem process %s", cause);
	}
	log_info("stopped serving %s", self->path);
	return !error && self->exit_status == 0;
}

static void give_up(struct supervisor *self, const GError *reason)
{
	log_error("cannot serve %s again: %s", self->path, reason->message);

	/* Otherwise the dead mount stays, so that nothing writes under it. */
	if (self->stopping || self->options->command >= 0)
		unmount(self, NULL);
}

int supervisor_run(struct supervisor *self)
{
	g_autoptr(GError) error = NULL;
	bool clean = keep_serving(self, &error) && finish(self);

	if (error)
		give_up(self, error);
	supervisor_free(self);
	return clean ? EXIT_SUCCESS : EXIT_FAILURE;
}
