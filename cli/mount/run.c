/*
 * chartfs run: runs one command on a private mount.
 *
 * This process execs the command, which so keeps its pid, terminal, signals and
 * exit status. The supervisor is forked first, and ends the mount when the
 * command ends. It stays outside the command's mount namespace, so the cache
 * may lie in the work tree.
 */
#include "base/error.h"
#include "base/fd.h"
#include "base/mountinfo.h"
#include "base/path.h"
#include "cli/common/commands.h"
#include "cli/common/options.h"
#include "cli/mount/log_options.h"
#include "cli/mount/run_scope.h"
#include "cli/mount/run_standin.h"
#include "fs/fuse/device.h"
#include "fs/mount/mountpoint.h"
#include "fs/mount/namespace.h"
#include "fs/mount/realpath.h"
#include "fs/mount/socketpair.h"
#include "fs/server/daemonize.h"
#include "fs/server/signals.h"
#include "fs/server/supervisor.h"
#include "fs/workdir/filesystem.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <signal.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <sys/wait.h>
#include <unistd.h>

/* The exit statuses that shells use. */
#define EXIT_CANNOT_EXECUTE 126
#define EXIT_NOT_FOUND 127

/* A mount that another run made may end just as this one joins it. */
#define JOIN_ATTEMPTS 10

struct run {
	struct log_options logging;
	struct options options;
	struct mount_options mount_options;
	gboolean stand_in;
	char *here;
	char *tree;
	bool in_namespace; /* there is no way back out of one */
};

static void suggest_stand_in(const struct run *self, GError **error)
{
	if (self->stand_in)
		return;

	g_autoptr(GError) cause = g_steal_pointer(error);
	error_set(error, cause->code,
		  "%s. \"chartfs run --stand-in\" needs no FUSE: it gives the "
		  "command chartfs-helm as its helm",
		  cause->message);
}

/* Sets *covered if a live mount is over path already. Clears a dead one. */
static bool find_live_mount(const char *path, bool *covered, GError **error)
{
	g_autoptr(GPtrArray) table = mountinfo_read(error);
	if (!table)
		return false;

	const struct mount_entry *entry = mountinfo_containing(table, path);
	*covered = false;
	if (!entry || !mount_entry_is_chartfs(entry))
		return true;

	autofd int lock = mountpoint_lock(entry->path);
	g_autofree char *existing = NULL;
	(void)lock;
	if (!mountpoint_clear(entry->path, &existing, error))
		return false;
	*covered = existing != NULL;
	return true;
}

static int attach(const struct run *self, GError **error)
{
	return mountpoint_attach(self->tree, SOURCE_WORKDIR,
				 &self->mount_options, error);
}

/*
 * Some systems grant a user namespace and then no mount in it. As there is no
 * way back out of one, a child tries first.
 */
static bool can_attach_privately(const struct run *self)
{
	pid_t pid = fork();
	int status;

	if (pid == 0) {
		GError *reason = NULL;
		if (namespace_enter(&reason) && attach(self, &reason) >= 0)
			_exit(EXIT_SUCCESS);
		log_info("no private mount can be had: %s", reason->message);
		_exit(EXIT_FAILURE);
	}
	return pid > 0 && TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) == pid &&
	       status == 0;
}

/* Leaves the connection at -1 if another run has just mounted the tree. */
static bool attach_publicly(const struct run *self,
			    struct supervisor_options *options, GError **error)
{
	autofd int lock = mountpoint_lock(self->tree);

	(void)lock;
	if (mountpoint_device(self->tree) != 0)
		return true;

	options->session.visible = true;
	options->session.filesystem.backing_fd =
		mountpoint_open(self->tree, error);
	if (options->session.filesystem.backing_fd < 0 ||
	    !session_check(&options->session, error))
		return false;

	options->connection = attach(self, error);
	options->device = mountpoint_device(self->tree);
	if (options->connection < 0)
		suggest_stand_in(self, error);
	return options->connection >= 0;
}

static bool receive_mount(const struct run *self, int socket_fd,
			  struct supervisor_options *options,
			  struct namespaces *namespaces, GError **error)
{
	options->namespaces = namespaces;
	options->connection = socketpair_receive_fd(socket_fd);
	if (options->connection < 0 ||
	    !namespace_receive(socket_fd, namespaces))
		return fail(error, CHARTFS_ERROR_UNAVAILABLE,
			    "the mount was not made");

	options->session.filesystem.backing_fd =
		mountpoint_open(self->tree, error);
	return options->session.filesystem.backing_fd >= 0;
}

/* The daemon's main function. command is a pidfd. */
static int supervise(const struct run *self, bool is_private, int command,
		     int socket_fd)
{
	struct supervisor_options options = {
		.session = {
			.type = &workdir_filesystem,
			.engine = {
				.cache = self->options.cache,
				.config = self->options.config,
				.ambient_credentials = !self->mount_options.allow_other,
			},
			.filesystem.mount_path = self->tree,
		},
		.connection = -1,
		.command = command,
	};
	struct namespaces namespaces;
	struct supervisor *supervisor = NULL;
	g_autoptr(GError) error = NULL;

	signals_block();
	autofd int log_fd =
		log_options_open(&self->logging, self->tree, false, &error);
	if (log_fd >= 0) {
		log_options_begin(&self->logging, log_fd);
		if ((is_private ? receive_mount(self, socket_fd, &options,
						&namespaces, &error)
				: attach_publicly(self, &options, &error)) &&
		    options.connection >= 0)
			supervisor = supervisor_start(&options, &error);
	}

	socketpair_report(socket_fd, error);
	return supervisor ? supervisor_run(supervisor) : EXIT_FAILURE;
}

static bool send_mount(const struct run *self, int socket_fd, GError **error)
{
	autofd int connection = attach(self, error);
	if (connection < 0)
		return false;

	/* If the daemon has failed already, its report says why. */
	return !socketpair_send_fd(socket_fd, connection) ||
	       namespace_send(socket_fd, error);
}

/*
 * The stand-in must reach a cache in the tree directly, and not through the
 * mount: locks taken there would not keep out the mount's own worker.
 */
static bool mount_privately(struct run *self, int socket_fd, GError **error)
{
	self->in_namespace = true;
	if (!namespace_enter(error))
		return false;

	g_autofree char *cache = realpath_resolve(self->options.cache, NULL);
	autofd int cache_fd =
		self->stand_in && cache && path_contains(self->tree, cache)
			? open(cache, O_PATH | O_DIRECTORY | O_CLOEXEC)
			: -1;
	if (!send_mount(self, socket_fd, error) ||
	    !socketpair_await(socket_fd, error))
		return false;
	if (cache_fd < 0)
		return true;

	g_autofree char *bare = g_strdup_printf("/proc/self/fd/%d", cache_fd);
	return mount(bare, cache, NULL, MS_BIND, NULL) == 0 ||
	       fail_errno(error, "cannot keep the cache %s out of the mount",
			  cache);
}

static bool mount_tree(struct run *self, GError **error)
{
	autofd int device = device_open(error);
	if (device < 0) {
		suggest_stand_in(self, error);
		return false;
	}
	fd_close(&device);

	bool is_private = can_attach_privately(self);
	autofd int command = (int)syscall(SYS_pidfd_open, getpid(), 0);
	if (command < 0)
		return fail_errno(error, "cannot watch the command, which "
					 "takes Linux 5.3");

	autofd int socket_fd = -1;
	enum daemon_side side = daemonize_fork(&socket_fd, error);
	if (side == DAEMON_CHILD)
		exit(supervise(self, is_private, command, socket_fd));
	return side == DAEMON_CALLER &&
	       (is_private ? mount_privately(self, socket_fd, error)
			   : socketpair_await(socket_fd, error));
}

static bool cwd_is_on_fuse(void)
{
	struct statfs filesystem;

	return statfs(".", &filesystem) == 0 &&
	       filesystem.f_type == FUSE_SUPER_MAGIC;
}

/* Mounts the work tree if need be, and enters it through the mount. */
static bool enter_mount(struct run *self, GError **error)
{
	for (int attempt = 0; attempt < JOIN_ATTEMPTS; attempt++) {
		bool covered;
		if (!find_live_mount(self->here, &covered, error))
			return false;

		if (!covered) {
			g_free(self->tree);
			self->tree = run_scope_find(self->here);
			if (!mount_tree(self, error))
				return false;
		}
		if (chdir(self->here) < 0 && errno != ENOTCONN)
			return fail_errno(error, "cannot enter %s", self->here);
		if (cwd_is_on_fuse())
			return true;
	}
	return fail(error, CHARTFS_ERROR_UNAVAILABLE,
		    "the mount over %s keeps ending", self->here);
}

static bool prepare(struct run *self, GError **error)
{
	self->here = realpath_resolve(".", error);
	if (!self->here)
		return false;

	if (self->stand_in) {
		g_autofree char *tree = run_scope_find(self->here);
		if (!run_standin_prepare(&self->options, &self->logging, tree,
					 error))
			return false;
	}

	g_autoptr(GError) cause = NULL;
	if (enter_mount(self, &cause)) {
		run_scope_warn(self->here, self->options.operands + 1);
	} else if (self->stand_in && !self->in_namespace) {
		run_standin_warn_alone(cause);
	} else {
		g_propagate_error(error, g_steal_pointer(&cause));
		return false;
	}
	return true;
}

static int execute(struct run *self, char **option_lists)
{
	g_autoptr(GError) error = NULL;
	bool valid = log_options_parse(&self->logging, &error);

	for (char **list = option_lists; valid && list && *list; list++)
		valid = mount_options_parse(&self->mount_options, *list,
					    &error);
	if (!valid)
		return usage_error("%s", error->message);

	log_configure(self->logging.level, LOG_FORMAT_PLAIN);

	/* We wait for children of our own, and the command must not notice. */
	sighandler_t inherited = signal(SIGCHLD, SIG_DFL);
	if (!prepare(self, &error))
		return command_failed(error);
	signal(SIGCHLD, inherited);

	char **command = self->options.operands;
	execvp(command[0], command);
	bool missing = errno == ENOENT;
	log_error("cannot run %s: %s%s", command[0], g_strerror(errno),
		  missing && strchr(command[0], ' ')
			  ? "; put \"sh -c\" before a command line in quotes"
			  : "");
	return missing ? EXIT_NOT_FOUND : EXIT_CANNOT_EXECUTE;
}

int command_run(int argc, char **argv)
{
	struct run self = {
		.logging = { .level = LOG_LEVEL_WARNING,
			     .format = LOG_FORMAT_PLAIN },
		.mount_options = mount_options_default(),
	};
	g_auto(GStrv) option_lists = NULL;
	const GOptionEntry entries[] = {
		{ "stand-in", 0, 0, G_OPTION_ARG_NONE, &self.stand_in,
		  "Also put chartfs-helm on PATH as helm; needs no FUSE",
		  NULL },
		{ "options", 'o', 0, G_OPTION_ARG_STRING_ARRAY, &option_lists,
		  "Mount options, such as allow_other", "OPTS" },
		LOG_OPTIONS_ENTRIES(self.logging),
		G_OPTION_ENTRY_NULL,
	};
	const struct usage usage = {
		.operands = "-- COMMAND...",
		.summary =
			"Run COMMAND with the current git work tree, or else "
			"the current directory,\non a private mount. Needs "
			"no root.",
		.example = "chartfs run -- kustomize build --enable-helm "
			   "overlays/prod",
		.entries = entries,
		.min_operands = 1,
		.max_operands = -1,
		.wraps = true,
	};

	daemonize_reserve_streams();
	self.options = options_parse(&usage, argc, argv);
	int status = execute(&self, option_lists);

	log_options_clear(&self.logging);
	options_clear(&self.options);
	mount_options_clear(&self.mount_options);
	g_free(self.here);
	g_free(self.tree);
	return status;
}
