/* chartfs mount: mounts a work directory or the catalog, and serves it. */
#include "base/config.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/path.h"
#include "cli/common/commands.h"
#include "cli/mount/mount_flags.h"
#include "cli/mount/upgrade.h"
#include "fetch/protocol/lockfile_path.h"
#include "fs/catalog/filesystem.h"
#include "fs/fuse/device.h"
#include "fs/mount/health.h"
#include "fs/mount/mountpoint.h"
#include "fs/mount/realpath.h"
#include "fs/mount/socketpair.h"
#include "fs/server/daemonize.h"
#include "fs/server/signals.h"
#include "fs/server/supervisor.h"
#include "fs/workdir/filesystem.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

struct mount_command {
	struct mount_flags flags;
	char *path; /* resolved; for /dev/fd/N, the backing directory */
	int log_fd;
	bool is_takeover; /* there is a live mount to take over */
	struct supervisor_options supervisor;
};

static void mount_command_clear(struct mount_command *self)
{
	mount_flags_clear(&self->flags);
	g_free(self->path);
	fd_close(&self->log_fd);
	fd_close(&self->supervisor.connection);
	fd_close(&self->supervisor.session.filesystem.backing_fd);
	fd_close(&self->supervisor.handover.mark);
	g_strfreev(self->supervisor.handover.settings);
	g_clear_pointer(&self->supervisor.handover.successor, successor_free);
}

static bool is_premounted(const struct mount_command *self)
{
	return mount_flags_is_premounted(&self->flags);
}

static bool resolve_path(struct mount_command *self, GError **error)
{
	const struct mount_flags *flags = &self->flags;

	self->path = realpath_resolve(is_premounted(self) && flags->backing
					      ? flags->backing
					      : flags->options.operands[0],
				      error);
	return self->path != NULL;
}

static void describe_session(struct mount_command *self)
{
	bool premounted = is_premounted(self);
	struct supervisor_handover *handover = &self->supervisor.handover;
	if (!premounted)
		handover->settings = mount_flags_describe(
			&self->flags, self->path,
			handover->successor ? handover->successor->settings
					    : NULL);

	struct session_options *session = &self->supervisor.session;
	session->type =
		self->flags.catalog ? &catalog_filesystem : &workdir_filesystem;
	session->engine.cache = self->flags.options.cache;
	session->engine.config = self->flags.options.config;
	session->engine.worker_user = mount_flags_worker_user(&self->flags);
	session->filesystem.mount_path = self->path;
	session->filesystem.exclusive = self->flags.exclusive;
	session->metrics_address = self->flags.metrics;
	session->pod = self->flags.pod;
	session->visible = !premounted;

	/* Other users must not get to fetch with this one's credentials. */
	session->engine.ambient_credentials =
		!premounted && !self->flags.mount_options.allow_other;
}

static bool open_backing(struct mount_command *self, GError **error)
{
	if (self->flags.catalog)
		return true;

	int fd = mountpoint_open(
		self->flags.backing ? self->flags.backing : self->path, error);
	self->supervisor.session.filesystem.backing_fd = fd;
	return fd >= 0;
}

/* Opening a directory under our own mount, not yet served, would hang. */
static bool check_backing_answers(const struct mount_command *self,
				  GError **error)
{
	if (!self->flags.backing || device_parse_path(self->flags.backing) >= 0)
		return true;

	g_autoptr(GError) failure = NULL;
	health_check(self->flags.backing, &failure);
	return !error_is(failure, CHARTFS_ERROR_TIMEOUT) ||
	       fail(error, CHARTFS_ERROR_INVALID,
		    "%s; to cover it in place, open it before mounting and "
		    "pass --backing /dev/fd/M",
		    failure->message);
}

static bool adopt(struct mount_command *self, GError **error)
{
	int fd = device_parse_path(self->flags.options.operands[0]);

	if (!device_adopt(fd, error))
		return false;
	self->supervisor.connection = fd;
	return check_backing_answers(self, error) && open_backing(self, error);
}

/* A server that walked into its own mount would wait for itself. */
static bool check_backing_apart(const struct mount_command *self,
				GError **error)
{
	if (!self->flags.backing)
		return true;

	g_autofree char *backing = realpath_resolve(self->flags.backing, error);
	if (!backing)
		return false;
	if (strcmp(backing, self->path) == 0 ||
	    !path_contains(backing, self->path))
		return true;
	return fail(error, CHARTFS_ERROR_INVALID,
		    "%s lies inside the backing directory %s; mount elsewhere",
		    self->path, backing);
}

static const char *source(const struct mount_command *self)
{
	return self->flags.catalog ? SOURCE_CATALOG : SOURCE_WORKDIR;
}

static bool accept_existing(const struct mount_command *self,
			    const char *existing, GError **error)
{
	if (self->flags.foreground || strcmp(existing, source(self)) != 0)
		return fail(error, CHARTFS_ERROR_INVALID,
			    "%s is already mounted; run \"chartfs unmount %s\" "
			    "first, or add --takeover",
			    self->path, self->path);
	log_warning("%s is already mounted, and keeps the options it has; "
		    "\"chartfs unmount\" ends that mount",
		    self->path);
	return true;
}

/*
 * Whether to mount over a dead mount without unmounting it first. With
 * --backing, a write to the briefly uncovered directory would be lost.
 */
static bool can_replace(const struct mount_command *self)
{
	autofd int backing = self->flags.backing ? open(self->flags.backing,
							O_RDONLY | O_CLOEXEC)
						 : -1;

	return backing >= 0 && geteuid() == 0 && mountpoint_is_dead(self->path);
}

static bool replace(struct mount_command *self, GError **error)
{
	if (!open_backing(self, error))
		return false;
	self->supervisor.connection = mountpoint_replace(
		self->path, source(self), &self->flags.mount_options, error);
	self->supervisor.device = mountpoint_device(self->path);
	return self->supervisor.connection >= 0;
}

/* Leaves the connection at -1 if there is nothing to do. */
/* A mount reads no file outside its directory. */
static void warn_if_below_lock(const struct mount_command *self)
{
	g_autofree char *directory =
		realpath(self->flags.backing ?: self->path, NULL);
	g_autofree char *lock = directory && !self->flags.catalog
					? lockfile_path(directory, NULL)
					: NULL;

	if (lock && !path_contains(directory, lock))
		log_warning(
			"%s lies outside the mount, so builds on it are not "
			"locked; mount the directory that holds that file",
			lock);
}

static bool attach(struct mount_command *self, GError **error)
{
	autofd int lock G_GNUC_UNUSED = mountpoint_lock(self->path);
	g_autofree char *existing = NULL;

	if (can_replace(self))
		return replace(self, error);
	if (!mountpoint_clear(self->path, &existing, error))
		return false;
	if (existing)
		return accept_existing(self, existing, error);

	/* Such a mount would be empty, so the name is probably mistyped. */
	bool is_new = !self->flags.catalog && !self->flags.backing &&
		      access(self->path, F_OK) < 0;
	int mark = mountpoint_open(self->path, error);
	self->supervisor.handover.mark = mark;
	if (mark < 0 || !open_backing(self, error))
		return false;
	if (is_new)
		log_warning("%s did not exist, and has been created",
			    self->path);
	warn_if_below_lock(self);
	mountpoint_mark(mark);

	self->supervisor.connection = mountpoint_attach(
		self->path, source(self), &self->flags.mount_options, error);
	self->supervisor.device = mountpoint_device(self->path);
	return self->supervisor.connection >= 0;
}

static bool prepare(struct mount_command *self, GError **error)
{
	describe_session(self);
	if (!session_check(&self->supervisor.session, error) ||
	    (!is_premounted(self) && !check_backing_apart(self, error)))
		return false;

	/* Check /dev/fd/N before we open a file that could get that number. */
	if (is_premounted(self) && !adopt(self, error))
		return false;
	self->log_fd = log_options_open(&self->flags.logging, self->path,
					!self->flags.foreground, error);
	if (self->log_fd < 0)
		return false;

	signals_block();
	return is_premounted(self) || self->supervisor.handover.successor ||
	       attach(self, error);
}

/* A bad config is found now, so that the old supervisor need not stop. */
static bool check_config(const struct mount_command *self, GError **error)
{
	const struct config_file_rules rules = { .may_be_missing = true };
	g_autoptr(config_t) config =
		config_load_checked(self->flags.options.config, &rules, error);

	return config != NULL;
}

static bool prepare_takeover(struct mount_command *self, GError **error)
{
	struct successor *successor = self->supervisor.handover.successor;

	self->supervisor.device = successor->device;
	if (successor_check(successor, error) &&
	    mount_flags_inherit(&self->flags, self->path, successor, error) &&
	    check_config(self, error) && prepare(self, error))
		return true;
	successor_withdraw(successor, *error);
	return false;
}

/* Whether this process would have the wrong user, or be outside the unit. */
static bool should_delegate(const struct mount_command *self)
{
	const struct successor *successor = self->supervisor.handover.successor;

	return mount_flags_are_bare(&self->flags) &&
	       (successor->owner != geteuid() ||
		(successor->same_mounts &&
		 mount_flags_watcher(successor->settings) ==
			 WATCHER_SERVICE_MANAGER));
}

/* Sets the successor, unless there is no live mount to take over. */
static bool find_predecessor(struct mount_command *self, GError **error)
{
	g_autoptr(GError) reason = NULL;

	self->supervisor.handover.successor =
		successor_connect(self->path, &reason);
	if (!reason || (error_is(reason, CHARTFS_ERROR_NOT_FOUND) &&
			!self->flags.successor))
		return true;
	g_propagate_error(error, g_steal_pointer(&reason));
	return false;
}

static int takeover_failed(const struct mount_command *self,
			   const GError *error)
{
	log_error("cannot take over the mount on %s: %s", self->path,
		  error->message);
	return EXIT_FAILURE;
}

static int start_failed(const struct mount_command *self, const GError *error)
{
	return self->is_takeover ? takeover_failed(self, error)
				 : command_failed(error);
}

static void warn_if_inside(const struct mount_command *self, const char *here)
{
	if (here && self->supervisor.session.visible && !self->is_takeover &&
	    path_contains(self->path, here))
		log_warning("a shell that was in %s before it was mounted does "
			    "not see the mount until it runs: cd \"$PWD\"",
			    self->path);
}

static int serve_here(struct mount_command *self, const char *here)
{
	g_autoptr(GError) error = NULL;
	autofd int terminal = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);

	warn_if_inside(self, here);
	log_options_begin(&self->flags.logging, self->log_fd);
	struct supervisor *supervisor =
		supervisor_start(&self->supervisor, &error);
	if (supervisor)
		return supervisor_run(supervisor);

	dup2(terminal, STDERR_FILENO);
	return start_failed(self, error);
}

static int serve_in_background(struct mount_command *self, const char *here)
{
	g_autoptr(GError) error = NULL;
	autofd int socket_fd = -1;

	enum daemon_side side = daemonize_fork(&socket_fd, &error);
	if (side == DAEMON_CHILD) {
		log_options_begin(&self->flags.logging, self->log_fd);
		struct supervisor *supervisor =
			supervisor_start(&self->supervisor, &error);
		socketpair_report(socket_fd, error);
		return supervisor ? supervisor_run(supervisor)
				  : start_failed(self, error);
	}

	/* The old supervisor must see the socket close if the daemon dies. */
	g_clear_pointer(&self->supervisor.handover.successor, successor_free);
	if (side == DAEMON_FAILED && self->supervisor.device &&
	    !self->is_takeover)
		mountpoint_detach(self->path, true, NULL);
	if (side == DAEMON_FAILED || !socketpair_await(socket_fd, &error))
		return start_failed(self, error);
	warn_if_inside(self, here);
	return EXIT_SUCCESS;
}

static int run(struct mount_command *self)
{
	const struct log_options *logging = &self->flags.logging;
	g_autoptr(GError) error = NULL;

	if (self->flags.foreground && !logging->file)
		log_configure(logging->level, logging->format);

	g_autofree char *here = realpath_resolve(".", NULL);
	if (!resolve_path(self, &error))
		return command_failed(error);
	if (self->flags.takeover && !find_predecessor(self, &error))
		return takeover_failed(self, error);

	struct successor *successor = self->supervisor.handover.successor;
	self->is_takeover = successor != NULL;
	if (successor && should_delegate(self))
		return upgrade_mount(successor, &error)
			       ? EXIT_SUCCESS
			       : takeover_failed(self, error);
	if (successor ? !prepare_takeover(self, &error)
		      : !prepare(self, &error))
		return start_failed(self, error);
	if (!successor && self->supervisor.connection < 0)
		return EXIT_SUCCESS;
	return self->flags.foreground ? serve_here(self, here)
				      : serve_in_background(self, here);
}

int command_mount(int argc, char **argv)
{
	daemonize_reserve_streams();

	struct mount_command self = {
		.flags = mount_flags_parse(argc, argv),
		.log_fd = -1,
		.supervisor = { .session.filesystem.backing_fd = -1,
				.connection = -1,
				.handover.mark = -1,
				.command = -1 },
	};
	int status = run(&self);

	mount_command_clear(&self);
	return status;
}
