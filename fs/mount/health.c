/*
 * The mount is probed by a child process. A thread would not do: once its
 * request has been read, it sleeps unkillably until the answer comes, and so
 * would keep a crashed server, and the connection with it, from ever ending.
 */
#include "fs/mount/health.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/guard.h"
#include "base/timing.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <poll.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <sys/wait.h>
#include <unistd.h>

#define NOT_FUSE EMEDIUMTYPE

/* The latest probe. It is kept so that a stuck mount collects only one. */
static struct {
	GMutex lock; /* guards the rest */
	char *path;
	pid_t pid;
	int result_fd; /* gives the probe's errno; -1 once that has been read */
} probe = { .result_fd = -1 };

static int query_mount(const char *path)
{
	struct statx attributes;
	struct statfs filesystem;

	if (statx(AT_FDCWD, path, AT_STATX_FORCE_SYNC, STATX_BASIC_STATS,
		  &attributes) < 0 ||
	    statfs(path, &filesystem) < 0)
		return errno;
	return filesystem.f_type == FUSE_SUPER_MAGIC ? 0 : NOT_FUSE;
}

/* After fork() in a threaded process: system calls only. */
G_GNUC_NORETURN static void run_probe(const char *path, int result_fd)
{
	/* A stuck probe must hold open neither /dev/fuse nor anyone's pipe. */
	dup2(result_fd, STDIN_FILENO);
	closefrom(STDIN_FILENO + 1);

	int result = query_mount(path);
	_exit(!fd_write_all(STDIN_FILENO, &result, sizeof(result)));
}

static bool start_probe_locked(const char *path, GError **error)
{
	int ends[2];
	if (pipe2(ends, O_CLOEXEC) < 0)
		return fail_errno(error, "cannot create a pipe");
	autofd int reader = ends[0];
	autofd int writer = ends[1];

	probe.pid = fork();
	if (probe.pid < 0)
		return fail_errno(error, "cannot start a probe");
	if (probe.pid == 0)
		run_probe(path, writer);

	g_free(probe.path);
	probe.path = g_strdup(path);
	probe.result_fd = g_steal_fd(&reader);
	return true;
}

/* Returns the probe's errno, or ETIMEDOUT if it is stuck, maybe unkillably. */
static int await_probe_locked(int64_t deadline)
{
	struct pollfd wanted = { .fd = probe.result_fd, .events = POLLIN };
	int ready;

	do {
		int64_t left = deadline - g_get_monotonic_time();
		ready = poll(&wanted, 1, (int)(MAX(left, 0) / 1000));
	} while (ready < 0 && errno == EINTR);
	if (ready <= 0) {
		kill(probe.pid, SIGKILL);
		return ETIMEDOUT;
	}

	int result;
	if (read(probe.result_fd, &result, sizeof(result)) != sizeof(result))
		result = ECANCELED;
	fd_close(&probe.result_fd);
	TEMP_FAILURE_RETRY(waitpid(probe.pid, NULL, 0));
	return result;
}

static bool explain(const char *path, int result, GError **error)
{
	switch (result) {
	case 0:
		return true;
	case ETIMEDOUT:
		return fail(error, CHARTFS_ERROR_TIMEOUT,
			    "%s did not answer within %d seconds", path,
			    HEALTH_TIMEOUT_S);
	case NOT_FUSE:
		return fail(error, CHARTFS_ERROR_NOT_FOUND, "%s is not mounted",
			    path);
	case ENOTCONN:
	case ECONNABORTED:
		return fail(error, CHARTFS_ERROR_UNAVAILABLE,
			    "%s is mounted, but its server is gone", path);
	case EACCES:
		return fail(error, CHARTFS_ERROR_DENIED,
			    "%s is closed to this user", path);
	default:
		errno = result;
		return fail_errno(error, "%s", path);
	}
}

bool health_check(const char *path, GError **error)
{
	int64_t deadline = g_get_monotonic_time() + SECONDS(HEALTH_TIMEOUT_S);
	guard(&probe.lock);

	/* An earlier probe of path must end first. Its result is outdated. */
	if (g_strcmp0(path, probe.path) != 0)
		fd_close(&probe.result_fd);
	if (probe.result_fd >= 0 && await_probe_locked(deadline) == ETIMEDOUT)
		return explain(path, ETIMEDOUT, error);

	return start_probe_locked(path, error) &&
	       explain(path, await_probe_locked(deadline), error);
}
