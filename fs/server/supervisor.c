#include "fs/server/supervisor.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/metrics.h"
#include "base/timing.h"
#include "fetch/client/worker_process.h"
#include "fs/caller/procfs.h"
#include "fs/fuse/device.h"
#include "fs/handover/predecessor.h"
#include "fs/handover/socket.h"
#include "fs/handover/successor.h"
#include "fs/mount/mountpoint.h"
#include "fs/mount/namespace.h"
#include "fs/mount/socketpair.h"
#include "fs/server/daemonize.h"
#include "fs/server/metrics_http.h"
#include "fs/server/signals.h"
#include "fs/server/watchdog.h"
#include "fs/workdir/git_locks.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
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
	EVENT_HANDOVER = 1 << 5, /* a successor has connected, or written */
};

struct supervisor {
	const struct supervisor_options *options;
	const char *path;
	dev_t device;
	struct live_mount mount;
	struct predecessor *predecessor; /* NULL if it cannot be handed over */
	bool handed_over;
	int signals;
	bool stopping;
	pid_t flusher;

	pid_t server;	 /* 0 when there is none */
	int exit_status; /* how the last one ended */
	int socket;
	struct watchdog watchdog;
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
		} else if (self->predecessor) {
			predecessor_note_exit(self->predecessor, pid, status);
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
		{ events & EVENT_HANDOVER ? predecessor_fd(self->predecessor)
					  : -1,
		  POLLIN, 0 },
		{ self->signals, POLLIN, 0 },
		{ self->mount.state ? state_fd(self->mount.state) : -1, POLLIN,
		  0 },
	};

	for (;;) {
		take_signals(self);
		if (self->mount.state)
			state_collect(self->mount.state);

		unsigned found = (fds[0].revents ? EVENT_REPORT : 0) |
				 (fds[1].revents ? EVENT_FINISHED : 0) |
				 (fds[2].revents ? EVENT_HANDOVER : 0) |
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

static struct session_options describe_session(const struct supervisor *self)
{
	struct session_options options = self->options->session;

	options.metrics_socket = self->mount.metrics;
	options.filesystem.backing_fd = self->mount.backing;
	options.filesystem.cache = options.engine.cache;
	options.filesystem.connection_id = self->mount.id;
	options.filesystem.is_isolated = options.pod != NULL;
	options.filesystem.restart_count = self->mount.restart_count;
	return options;
}

G_GNUC_NORETURN static void become_server(struct supervisor *self, int socket)
{
	struct session_options options = describe_session(self);

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	prctl(PR_SET_NAME, "chartfs-server");
	close(self->socket);
	close(self->signals);
	fd_close(&self->mount.listener);
	g_clear_pointer(&self->predecessor, predecessor_free);

	exit(session_run(&options, self->mount.connection, self->mount.state,
			 socket));
}

static bool spawn_server(struct supervisor *self, GError **error)
{
	autofd int theirs = -1;
	if (!socketpair_open(&self->socket, &theirs, error))
		return false;

	state_collect(self->mount.state);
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

/* Ends the filesystem process so that another can carry on in its place. */
static bool suspend_server(struct supervisor *self, GError **error)
{
	socketpair_report(self->socket, NULL);
	fd_close(&self->socket);
	if (await(self, EVENT_EXIT, SUSPEND_TIMEOUT_MS))
		return true;

	kill(self->server, SIGKILL);
	return await(self, EVENT_EXIT, STOP_TIMEOUT_MS) ||
	       fail(error, CHARTFS_ERROR_TIMEOUT,
		    "the filesystem process is stuck in the kernel");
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
		self->mount.restart_count++;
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
	       !device_has_ended(self->mount.connection);
}

/* Fails only if the mount is kept, and cannot be served again. */
static bool hand_over(struct supervisor *self, GError **error)
{
	g_autoptr(GError) reason = NULL;

	if (!suspend_server(self, &reason)) {
		predecessor_refuse(self->predecessor, reason);
		return true;
	}
	self->handed_over = predecessor_give(self->predecessor);
	return self->handed_over || start_server(self, NULL) ||
	       restart_server(self, error);
}

static void check_progress(struct supervisor *self)
{
	if (!self->server ||
	    !watchdog_finds_hang(&self->watchdog, self->mount.connection))
		return;
	log_error("the filesystem process reads no requests; killing it");
	kill(self->server, SIGKILL);
}

static unsigned await_work(struct supervisor *self, bool finished)
{
	return await(self,
		     EVENT_EXIT | (self->stopping ? 0 : EVENT_STOP) |
			     (finished ? 0 : EVENT_FINISHED) |
			     (self->predecessor ? EVENT_HANDOVER : 0),
		     finished ? RESTART_DELAY_MS : SUPERVISOR_TICK_MS);
}

/* A signal waits for a takeover, or it would unmount what is being taken. */
static bool should_stop(const struct supervisor *self)
{
	return self->stopping &&
	       !(self->predecessor && predecessor_is_busy(self->predecessor));
}

/* Returns when it is time to stop. Fails if the server cannot be restarted. */
static bool keep_serving(struct supervisor *self, GError **error)
{
	bool finished = false;

	while (!should_stop(self)) {
		finished |= (await_work(self, finished) & EVENT_FINISHED) != 0;
		if ((finished && self->options->namespaces) ||
		    device_has_ended(self->mount.connection))
			return true;

		if (self->predecessor &&
		    predecessor_advance(self->predecessor) &&
		    !hand_over(self, error))
			return false;
		if (self->handed_over || should_stop(self))
			return true;

		check_progress(self);
		if (!self->server && !restart_server(self, error))
			return false;

		/* Other commands may have joined a mount that all can see. */
		if (finished && (!is_attached(self) ||
				 mountpoint_detach(self->path, false, NULL)))
			return true;
	}
	return true;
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
	return self->signals >= 0;
}

/* The supervisor holds this socket, so that its port outlives any server. */
static bool listen_for_metrics(struct supervisor *self, GError **error)
{
	const char *address = self->options->session.metrics_address;

	if (!address || self->mount.metrics >= 0)
		return true;
	self->mount.metrics = metrics_http_listen(address, error);
	return self->mount.metrics >= 0;
}

static void listen_for_successor(struct supervisor *self)
{
	g_autoptr(GError) error = NULL;

	self->mount.listener =
		handover_socket_listen(self->path, self->device, &error);
	if (error)
		log_info("%s cannot be taken over: %s", self->path,
			 error->message);
}

static bool copy_fd(int fd, int *copy, GError **error)
{
	return fd < 0 || (*copy = fcntl(fd, F_DUPFD_CLOEXEC, 0)) >= 0 ||
	       fail_errno(error, "cannot set up the supervisor");
}

static bool hold_new_mount(struct supervisor *self, GError **error)
{
	const struct supervisor_options *options = self->options;
	struct live_mount *mount = &self->mount;

	if (!copy_fd(options->connection, &mount->connection, error) ||
	    !copy_fd(options->session.filesystem.backing_fd, &mount->backing,
		     error))
		return false;
	if (options->handover.settings) {
		if (!copy_fd(options->handover.mark, &mount->mark, error))
			return false;
		mount->pid_namespace = namespace_open("pid");
		listen_for_successor(self);
	}
	mount->id = g_uuid_string_random();
	mount->state = state_new(error);
	return mount->state != NULL;
}

static bool start_new_mount(struct supervisor *self, GError **error)
{
	if (prepare(self, error) && hold_new_mount(self, error) &&
	    listen_for_metrics(self, error) && start_server(self, error))
		return true;
	unmount(self, NULL);
	return false;
}

static bool receive_mount(struct supervisor *self, GError **error)
{
	struct successor *successor = self->options->handover.successor;

	if (!successor_receive(successor, &self->mount, error))
		return false;

	/* Here the callers' pids would name other processes. */
	if (!namespace_is_ours(self->mount.pid_namespace, "pid"))
		procfs_mark_foreign();

	if (!successor->same_network ||
	    g_strcmp0(self->options->session.metrics_address,
		      g_environ_getenv(successor->settings, "metrics")) != 0)
		fd_close(&self->mount.metrics);
	return listen_for_metrics(self, error);
}

static bool take_over(struct supervisor *self, GError **error)
{
	struct successor *successor = self->options->handover.successor;
	g_autoptr(GError) reason = NULL;

	if (prepare(self, &reason) && receive_mount(self, &reason) &&
	    start_server(self, &reason)) {
		if (self->stopping)
			error_set(&reason, CHARTFS_ERROR_UNAVAILABLE,
				  "the successor was told to stop");
		else if (successor_confirm(successor, &reason))
			return true;
		suspend_server(self, NULL);
	}
	successor_withdraw(successor, reason);
	g_propagate_error(error, g_steal_pointer(&reason));
	return false;
}

static void supervisor_free(struct supervisor *self)
{
	bool has_socket = self->mount.listener >= 0;

	g_clear_pointer(&self->predecessor, predecessor_free);
	live_mount_clear(&self->mount);
	if (has_socket && !self->handed_over)
		handover_socket_remove(self->path, self->device, geteuid());
	fd_close(&self->signals);
	fd_close(&self->socket);
	g_free(self);
}

struct supervisor *supervisor_start(const struct supervisor_options *options,
				    GError **error)
{
	bool is_successor = options->handover.successor != NULL;
	struct supervisor *self = g_new(struct supervisor, 1);
	*self = (struct supervisor){
		.options = options,
		.path = options->session.filesystem.mount_path,
		.device = options->device,
		.mount = live_mount_none(),
		.signals = -1,
		.socket = -1,
	};

	if (is_successor ? !take_over(self, error)
			 : !start_new_mount(self, error)) {
		supervisor_free(self);
		return NULL;
	}
	if (self->mount.listener >= 0)
		self->predecessor = predecessor_new(&self->mount, self->path,
						    options->handover.settings);
	log_info("serving %s%s", self->path,
		 is_successor ? ", which version " PACKAGE_VERSION
				" has taken over"
			      : "");
	daemonize_notify_ready();
	return self;
}

/* Whether processes are losing the mount, instead of having left it. */
static bool is_cut(const struct supervisor *self)
{
	return !device_has_ended(self->mount.connection) ||
	       (mountpoint_device(self->path) == self->device &&
		mountpoint_is_dead(self->path));
}

static void finish_git_locks(const struct supervisor *self, bool was_cut)
{
	struct session_options options = describe_session(self);

	git_locks_finish(&options.filesystem, was_cut);
}

static bool finish(struct supervisor *self)
{
	g_autoptr(GError) error = NULL;

	if (!unmount(self, &error))
		log_error("%s", error->message);

	bool was_cut = is_cut(self);
	stop_server(self);
	finish_git_locks(self, was_cut);

	if (self->exit_status != 0) {
		g_autofree char *cause =
			worker_process_describe_exit(self->exit_status);
		log_error("the filesystem process %s", cause);
	}
	log_info("stopped serving %s", self->path);
	return !error && self->exit_status == 0;
}

static void retire(const struct supervisor *self)
{
	pid_t child = predecessor_started_child(self->predecessor);

	if (child)
		daemonize_notify_successor(child);
	log_info("handed %s over to a successor", self->path);
}

static void give_up(struct supervisor *self, const GError *reason)
{
	log_error("cannot serve %s again: %s", self->path, reason->message);

	/* Otherwise the dead mount stays, so that nothing writes under it. */
	if (self->stopping || self->options->command >= 0)
		unmount(self, NULL);
	finish_git_locks(self, true);
}

int supervisor_run(struct supervisor *self)
{
	g_autoptr(GError) error = NULL;
	bool clean = keep_serving(self, &error);

	if (!clean)
		give_up(self, error);
	else if (self->handed_over)
		retire(self);
	else
		clean = finish(self);
	supervisor_free(self);
	return clean ? EXIT_SUCCESS : EXIT_FAILURE;
}
