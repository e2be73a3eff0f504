/*
 * The mount is touched by a child process. A thread would not do: once its
 * request has been read, it sleeps unkillably until the answer comes, and so
 * would keep a crashed server, and the connection with it, from ever ending.
 */
#include "fs/mount/health.h"

#include "base/error.h"
#include "base/fd.h"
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

struct health {
	char *path;
	GMutex lock; /* guards the probe, so that at most one is ever stuck */
	pid_t probe;
	int verdict_fd; /* gives the probe's errno; -1 when there is no probe */
};

struct health *health_new(const char *path)
{
	struct health *health = g_new0(struct health, 1);

	health->path = g_strdup(path);
	health->verdict_fd = -1;
	g_mutex_init(&health->lock);
	return health;
}

void health_free(struct health *health)
{
	/* It may be past killing, so it is not waited for. */
	if (health->verdict_fd >= 0)
		kill(health->probe, SIGKILL);
	fd_close(&health->verdict_fd);
	g_mutex_clear(&health->lock);
	g_free(health->path);
	g_free(health);
}

static int touch(const char *path)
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
G_GNUC_NORETURN static void run_probe(const char *path, int verdict_fd)
{
	/* A stuck probe must hold open neither /dev/fuse nor anyone's pipe. */
	dup2(verdict_fd, STDIN_FILENO);
	closefrom(STDIN_FILENO + 1);

	int verdict = touch(path);
	_exit(!fd_write_all(STDIN_FILENO, &verdict, sizeof(verdict)));
}

static bool start_probe_locked(struct health *health, GError **error)
{
	int ends[2];
	if (pipe2(ends, O_CLOEXEC) < 0)
		return fail_errno(error, "cannot create a pipe");
	autofd int reader = ends[0];
	autofd int writer = ends[1];

	health->probe = fork();
	if (health->probe < 0)
		return fail_errno(error, "cannot start a probe");
	if (health->probe == 0)
		run_probe(health->path, writer);

	health->verdict_fd = g_steal_fd(&reader);
	return true;
}

/* Returns the probe's errno, or ETIMEDOUT and leaves it running. */
static int await_probe_locked(struct health *health, int64_t deadline)
{
	struct pollfd wanted = { .fd = health->verdict_fd, .events = POLLIN };
	int ready;

	do {
		int64_t left = deadline - g_get_monotonic_time();
		ready = poll(&wanted, 1, (int)(MAX(left, 0) / 1000));
	} while (ready < 0 && errno == EINTR);
	if (ready <= 0)
		return ETIMEDOUT;

	int verdict;
	if (read(health->verdict_fd, &verdict, sizeof(verdict)) !=
	    sizeof(verdict))
		verdict = ECANCELED;
	fd_close(&health->verdict_fd);
	TEMP_FAILURE_RETRY(waitpid(health->probe, NULL, 0));
	return verdict;
}

static bool judge(const char *path, int verdict, GError **error)
{
	switch (verdict) {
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
		errno = verdict;
		return fail_errno(error, "%s", path);
	}
}

bool health_check(struct health *health, GError **error)
{
	int64_t deadline =
		g_get_monotonic_time() + HEALTH_TIMEOUT_S * G_TIME_SPAN_SECOND;
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&health->lock);

	/* A late verdict is about the past, and only makes way for a probe. */
	if (health->verdict_fd >= 0 &&
	    await_probe_locked(health, deadline) == ETIMEDOUT)
		return judge(health->path, ETIMEDOUT, error);

	return start_probe_locked(health, error) &&
	       judge(health->path, await_probe_locked(health, deadline), error);
}
