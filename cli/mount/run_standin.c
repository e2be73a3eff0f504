#include "cli/mount/run_standin.h"

#include "base/config.h"
#include "base/dirtree.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/timing.h"
#include "cli/common/locations.h"
#include "fs/mount/realpath.h"
#include "fs/server/daemonize.h"
#include "fs/server/signals.h"
#include "index/cache.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define DEFAULT_PATH "/usr/local/bin:/usr/bin:/bin"
#define DIRECTORY_PREFIX "chartfs-run-"
#define WARNED_VARIABLE "CHARTFS_NO_MOUNT_WARNED"

/* Otherwise every helm that the command runs would complain of them. */
static bool check_settings(const struct options *options, GError **error)
{
	const struct config_file_rules rules = { .may_be_missing = true };
	g_autoptr(config_t) config =
		config_load_checked(options->config, &rules, error);
	g_autoptr(cache_t) cache =
		config ? cache_open(options->cache, error) : NULL;

	return cache != NULL;
}

static int open_directory(const char *path)
{
	return open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

/*
 * Removes the directories whose daemon was killed with its container. A daemon
 * holds its directory's lock from before there is a link in it.
 */
static void remove_abandoned(const char *parent)
{
	g_autoptr(GDir) entries = g_dir_open(parent, 0, NULL);

	for (const char *name; entries && (name = g_dir_read_name(entries));) {
		if (!g_str_has_prefix(name, DIRECTORY_PREFIX))
			continue;

		g_autofree char *path = g_build_filename(parent, name, NULL);
		autofd int fd = open_directory(path);
		struct stat status;
		if (fd >= 0 && fstat(fd, &status) == 0 &&
		    status.st_uid == geteuid() &&
		    fstatat(fd, "helm", &status, AT_SYMLINK_NOFOLLOW) == 0 &&
		    flock(fd, LOCK_EX | LOCK_NB) == 0 &&
		    unlinkat(fd, "helm", 0) == 0)
			rmdir(path);
	}
}

/* Returns NULL if parent will not do. tree may be NULL. */
static char *make_directory_in(const char *parent, const char *tree)
{
	if (!parent || !g_path_is_absolute(parent) || strchr(parent, ':') ||
	    (tree && !realpath_check_outside(tree, parent, "TMPDIR", NULL)))
		return NULL;

	remove_abandoned(parent);
	g_autofree char *path =
		g_build_filename(parent, DIRECTORY_PREFIX "XXXXXX", NULL);
	return g_mkdtemp(path) ? g_steal_pointer(&path) : NULL;
}

static char *make_directory(const char *tree)
{
	const char *parents[] = { g_getenv("TMPDIR"), "/tmp",
				  g_getenv("XDG_RUNTIME_DIR"), "/dev/shm" };
	char *path = NULL;

	for (size_t i = 0; !path && i < G_N_ELEMENTS(parents); i++)
		path = make_directory_in(parents[i], tree);
	return path;
}

/* Sandboxes that have no FUSE may have no pidfd either; it is then -1. */
static void await_exit(pid_t pid, int pidfd)
{
	struct pollfd watched = { .fd = pidfd, .events = POLLIN };
	int interval = (int)(COMMAND_POLL_INTERVAL / G_TIME_SPAN_MILLISECOND);

	while (poll(&watched, 1, pidfd < 0 ? interval : -1) <= 0)
		if (kill(pid, 0) < 0 && errno == ESRCH)
			return;
}

/* The command replaces this process, so a daemon has to clean up after it. */
static bool remove_after_exit(const char *directory, GError **error)
{
	pid_t pid = getpid();
	autofd int pidfd = (int)syscall(SYS_pidfd_open, pid, 0);
	autofd int socket_fd = -1;
	autofd int lock = open_directory(directory);

	/* Where there are no locks, remove_abandoned() gets none either. */
	flock(lock, LOCK_EX | LOCK_NB);
	enum daemon_side side = daemonize_fork(&socket_fd, error);
	if (side != DAEMON_CHILD)
		return side == DAEMON_CALLER;

	/* The daemon must keep no pipe open and no mount busy. */
	signals_block();
	dup2(STDOUT_FILENO, STDERR_FILENO);
	int left G_GNUC_UNUSED = chdir("/");

	await_exit(pid, pidfd);
	_exit(dirtree_remove(AT_FDCWD, directory) ? EXIT_SUCCESS
						  : EXIT_FAILURE);
}

static bool link_helm(const char *directory, GError **error)
{
	g_autofree char *helm = g_build_filename(directory, "helm", NULL);
	g_autofree char *program =
		locations_program("chartfs-helm")
			?: g_file_read_link("/proc/self/exe", error);

	return program && (symlink(program, helm) == 0 ||
			   fail_errno(error, "cannot create %s", helm));
}

static void set_environment(const char *directory,
			    const struct options *options,
			    const struct log_options *logging)
{
	const char *search = g_getenv("PATH");
	g_autofree char *path =
		g_strconcat(directory, ":",
			    search && *search ? search : DEFAULT_PATH, NULL);
	g_autofree char *log = path_absolute(logging->file);

	g_setenv("PATH", path, true);
	g_setenv("CHARTFS_CACHE", options->cache, true);
	g_setenv("CHARTFS_CONFIG", options->config ?: "", true);
	if (log)
		g_setenv("CHARTFS_WARNINGS", log, false);
	else if (logging->level == LOG_LEVEL_DEBUG)
		g_setenv("CHARTFS_DEBUG", "1", true);
}

bool run_standin_prepare(const struct options *options,
			 const struct log_options *logging, const char *tree,
			 GError **error)
{
	if (!check_settings(options, error))
		return false;

	g_autofree char *directory =
		make_directory(tree) ?: make_directory(NULL);
	if (!directory)
		return fail(error, CHARTFS_ERROR_IO,
			    "cannot create a temporary directory for the "
			    "stand-in; set TMPDIR to a writable one");
	if (!remove_after_exit(directory, error)) {
		rmdir(directory);
		return false;
	}
	if (!link_helm(directory, error))
		return false;

	set_environment(directory, options, logging);
	return true;
}

void run_standin_warn_alone(const GError *cause)
{
	if (!g_getenv(WARNED_VARIABLE))
		log_warning("going on with the stand-in and no mount: %s",
			    cause->message);
	g_setenv(WARNED_VARIABLE, "1", true);
}
