/* chartfs mount: mounts a work directory or the catalog, and serves it. */
#include "base/error.h"
#include "base/fd.h"
#include "base/path.h"
#include "cli/common/commands.h"
#include "cli/common/options.h"
#include "cli/mount/log_options.h"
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
#include <sys/mount.h>
#include <unistd.h>

struct mount_command {
	gboolean foreground;
	gboolean exclusive;
	gboolean catalog;
	char *backing;
	char *metrics;
	char **option_lists; /* of -o */
	struct log_options logging;
	struct options options;
	struct mount_options mount_options;

	char *path; /* resolved; for /dev/fd/N, the backing directory */
	int log_fd;
	int mark;
	struct supervisor_options supervisor;
};

static void mount_command_clear(struct mount_command *self)
{
	g_free(self->backing);
	g_free(self->metrics);
	g_strfreev(self->option_lists);
	log_options_clear(&self->logging);
	options_clear(&self->options);
	mount_options_clear(&self->mount_options);
	g_free(self->path);
	fd_close(&self->log_fd);
	fd_close(&self->supervisor.connection);
	fd_close(&self->supervisor.session.filesystem.backing_fd);
	fd_close(&self->mark);
}

static void parse_arguments(struct mount_command *self, int argc, char **argv)
{
	const GOptionEntry entries[] = {
		{ "foreground", 'f', 0, G_OPTION_ARG_NONE, &self->foreground,
		  "Stay in the foreground, and log to standard error", NULL },
		{ "exclusive", 0, 0, G_OPTION_ARG_NONE, &self->exclusive,
		  "Cache more: nothing else touches the covered files", NULL },
		{ "backing", 0, 0, G_OPTION_ARG_FILENAME, &self->backing,
		  "Keep the ordinary files in this directory instead", "DIR" },
		{ "catalog", 0, 0, G_OPTION_ARG_NONE, &self->catalog,
		  "Show any chart or git revision by path, read-only", NULL },
		{ "metrics", 0, 0, G_OPTION_ARG_STRING, &self->metrics,
		  "Serve /metrics and /healthz", "ADDR:PORT" },
		{ "options", 'o', 0, G_OPTION_ARG_STRING_ARRAY,
		  &self->option_lists,
		  "Mount options, such as allow_other or noexec", "OPTS" },
		LOG_OPTIONS_ENTRIES(self->logging),
		G_OPTION_ENTRY_NULL,
	};
	const struct usage usage = {
		.operands = "[DIR]",
		.summary =
			"Mount over DIR, or the current directory, so that the charts that its\n"
			"manifests declare are already there. Returns once the mount is usable.\n"
			"DIR may be /dev/fd/N, a descriptor of /dev/fuse that the caller has mounted.",
		.example = "chartfs mount ~/src/gitops",
		.entries = entries,
		.max_operands = 1,
	};

	self->options = options_parse(&usage, argc, argv);

	/* These would hide the files of the current directory. */
	if (!self->options.operands[0] && (self->catalog || self->backing))
		exit(usage_error("expected DIR with --catalog or --backing"));
	options_default_to_here(&self->options);
}

/* Whether DIR is /dev/fd/N, a FUSE descriptor that the caller has mounted. */
static bool is_premounted(const struct mount_command *self)
{
	return device_parse_path(self->options.operands[0]) >= 0;
}

static bool check_usage(struct mount_command *self, GError **error)
{
	const char *problem = NULL;

	if (self->catalog && (self->backing || self->exclusive))
		problem = "--catalog takes neither --backing nor --exclusive";
	else if (is_premounted(self) && !self->backing && !self->catalog)
		problem = "/dev/fd/N needs --backing DIR or --catalog";
	else if (is_premounted(self) && self->option_lists)
		problem = "-o is for whoever mounts the descriptor";
	if (problem)
		return fail(error, CHARTFS_ERROR_INVALID, "%s", problem);

	self->mount_options.allow_other = geteuid() == 0;
	for (char **list = self->option_lists; list && *list; list++)
		if (!mount_options_parse(&self->mount_options, *list, error))
			return false;
	if (self->catalog)
		self->mount_options.flags |= MS_RDONLY;
	return log_options_parse(&self->logging, error);
}

static bool describe_session(struct mount_command *self, GError **error)
{
	const char *path = self->options.operands[0];
	bool premounted = is_premounted(self);

	self->path = realpath_resolve(
		premounted && self->backing ? self->backing : path, error);

	struct session_options *session = &self->supervisor.session;
	session->type =
		self->catalog ? &catalog_filesystem : &workdir_filesystem;
	session->engine.cache = self->options.cache;
	session->engine.config = self->options.config;
	session->filesystem.mount_path = self->path;
	session->filesystem.exclusive = self->exclusive;
	session->metrics_address = self->metrics;
	session->visible = !premounted;

	/* Other users must not get to fetch with this one's credentials. */
	session->engine.ambient_credentials =
		!premounted && !self->mount_options.allow_other;
	return self->path != NULL;
}

static bool open_backing(struct mount_command *self, GError **error)
{
	if (self->catalog)
		return true;

	int fd = mountpoint_open(self->backing ? self->backing : self->path,
				 error);
	self->supervisor.session.filesystem.backing_fd = fd;
	return fd >= 0;
}

/* Opening a directory under our own mount, not yet served, would hang. */
static bool check_backing_answers(const struct mount_command *self,
				  GError **error)
{
	if (!self->backing || device_parse_path(self->backing) >= 0)
		return true;

	g_autoptr(GError) failure = NULL;
	health_check(self->backing, &failure);
	return !error_is(failure, CHARTFS_ERROR_TIMEOUT) ||
	       fail(error, CHARTFS_ERROR_INVALID,
		    "%s; to cover it in place, open it before mounting and "
		    "pass --backing /dev/fd/M",
		    failure->message);
}

static bool adopt(struct mount_command *self, GError **error)
{
	int fd = device_parse_path(self->options.operands[0]);

	if (!device_adopt(fd, error))
		return false;
	self->supervisor.connection = fd;
	return check_backing_answers(self, error) && open_backing(self, error);
}

/* A server that walked into its own mount would wait for itself. */
static bool check_backing_apart(const struct mount_command *self,
				GError **error)
{
	if (!self->backing)
		return true;

	g_autofree char *backing = realpath_resolve(self->backing, error);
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
	return self->catalog ? SOURCE_CATALOG : SOURCE_WORKDIR;
}

static bool accept_existing(const struct mount_command *self,
			    const char *existing, GError **error)
{
	if (self->foreground || strcmp(existing, source(self)) != 0)
		return fail(error, CHARTFS_ERROR_INVALID,
			    "%s is already mounted; run \"chartfs unmount %s\" "
			    "first",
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
	autofd int backing =
		self->backing ? open(self->backing, O_RDONLY | O_CLOEXEC) : -1;

	return backing >= 0 && geteuid() == 0 && mountpoint_is_dead(self->path);
}

static bool replace(struct mount_command *self, GError **error)
{
	if (!open_backing(self, error))
		return false;
	self->supervisor.connection = mountpoint_replace(
		self->path, source(self), &self->mount_options, error);
	self->supervisor.device = mountpoint_device(self->path);
	return self->supervisor.connection >= 0;
}

/* Leaves the connection at -1 if there is nothing to do. */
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
	bool is_new = !self->catalog && !self->backing &&
		      access(self->path, F_OK) < 0;
	self->mark = mountpoint_open(self->path, error);
	if (self->mark < 0 || !open_backing(self, error))
		return false;
	if (is_new)
		log_warning("%s did not exist, and has been created",
			    self->path);
	mountpoint_mark(self->mark);

	self->supervisor.connection = mountpoint_attach(
		self->path, source(self), &self->mount_options, error);
	self->supervisor.device = mountpoint_device(self->path);
	return self->supervisor.connection >= 0;
}

static bool prepare(struct mount_command *self, GError **error)
{
	if (!describe_session(self, error) ||
	    !session_check(&self->supervisor.session, error) ||
	    (!is_premounted(self) && !check_backing_apart(self, error)))
		return false;

	/* Check /dev/fd/N before we open a file that could get that number. */
	if (is_premounted(self) && !adopt(self, error))
		return false;
	self->log_fd = log_options_open(&self->logging, self->path,
					!self->foreground, error);
	if (self->log_fd < 0)
		return false;

	signals_block();
	return is_premounted(self) || attach(self, error);
}

static void warn_if_inside(const struct mount_command *self, const char *here)
{
	if (here && self->supervisor.session.visible &&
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
	log_options_begin(&self->logging, self->log_fd);
	struct supervisor *supervisor =
		supervisor_start(&self->supervisor, &error);
	if (supervisor)
		return supervisor_run(supervisor);

	dup2(terminal, STDERR_FILENO);
	return command_failed(error);
}

static int serve_in_background(struct mount_command *self, const char *here)
{
	g_autoptr(GError) error = NULL;
	autofd int socket_fd = -1;

	enum daemon_side side = daemonize_fork(&socket_fd, &error);
	if (side == DAEMON_CHILD) {
		log_options_begin(&self->logging, self->log_fd);
		struct supervisor *supervisor =
			supervisor_start(&self->supervisor, &error);
		socketpair_report(socket_fd, error);
		return supervisor ? supervisor_run(supervisor)
				  : command_failed(error);
	}

	if (side == DAEMON_FAILED && self->supervisor.device)
		mountpoint_detach(self->path, true, NULL);
	if (side == DAEMON_FAILED || !socketpair_await(socket_fd, &error))
		return command_failed(error);
	warn_if_inside(self, here);
	return EXIT_SUCCESS;
}

static int run(struct mount_command *self)
{
	g_autoptr(GError) error = NULL;

	if (!check_usage(self, &error))
		return usage_error("%s", error->message);
	if (self->foreground && !self->logging.file)
		log_configure(self->logging.level, self->logging.format);

	g_autofree char *here = realpath_resolve(".", NULL);
	if (!prepare(self, &error))
		return command_failed(error);
	if (self->supervisor.connection < 0)
		return EXIT_SUCCESS;
	return self->foreground ? serve_here(self, here)
				: serve_in_background(self, here);
}

int command_mount(int argc, char **argv)
{
	struct mount_command self = {
		.logging = { .level = LOG_LEVEL_INFO,
			     .format = LOG_FORMAT_TEXT },
		.mount_options = mount_options_default(),
		.log_fd = -1,
		.mark = -1,
		.supervisor = { .session.filesystem.backing_fd = -1,
				.connection = -1,
				.command = -1 },
	};

	daemonize_reserve_streams();
	parse_arguments(&self, argc, argv);
	int status = run(&self);
	mount_command_clear(&self);
	return status;
}
