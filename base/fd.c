#include "base/fd.h"

#include "base/timing.h"

#include <errno.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

void fd_close(int *fd)
{
	int saved = errno;

	if (*fd >= 0)
		close(*fd);
	*fd = -1;
	errno = saved;
}

bool fd_write_all(int fd, const void *data, size_t size)
{
	const char *next = data;

	while (size > 0) {
		ssize_t written = TEMP_FAILURE_RETRY(write(fd, next, size));
		if (written < 0)
			return false;
		next += written;
		size -= written;
	}
	return true;
}

GBytes *fd_read_all(int fd, size_t limit)
{
	g_autoptr(GString) text = g_string_new(NULL);
	char buffer[16384];

	for (;;) {
		ssize_t got =
			TEMP_FAILURE_RETRY(read(fd, buffer, sizeof(buffer)));
		if (got < 0)
			return NULL;
		if (got == 0)
			return g_string_free_to_bytes(g_steal_pointer(&text));
		if ((size_t)got > limit - text->len) {
			errno = EFBIG;
			return NULL;
		}
		g_string_append_len(text, buffer, got);
	}
}

bool fd_lock(int fd, int operation, int64_t timeout)
{
	int64_t end = g_get_monotonic_time() + timeout;

	while (flock(fd, operation | LOCK_NB) != 0) {
		if (errno != EWOULDBLOCK || g_get_monotonic_time() >= end)
			return false;
		g_usleep(LOCK_FIRST_POLL);
	}
	return true;
}

int fd_with_data(const void *data, size_t size)
{
	autofd int fd = memfd_create("chartfs", MFD_CLOEXEC);

	if (fd < 0 || fchmod(fd, 0600) != 0 || !fd_write_all(fd, data, size) ||
	    lseek(fd, 0, SEEK_SET) < 0)
		return -1;
	return g_steal_fd(&fd);
}

int fd_with_text(const char *text)
{
	return fd_with_data(text, strlen(text));
}

struct fd_path fd_path(int fd)
{
	struct fd_path path;

	g_snprintf(path.text, sizeof(path.text), "/proc/self/fd/%d", fd);
	return path;
}

void fd_raise_limit(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
		limit.rlim_cur = limit.rlim_max;
		setrlimit(RLIMIT_NOFILE, &limit);
	}
}

unsigned fd_limit(void)
{
	return MIN(sysconf(_SC_OPEN_MAX), G_MAXINT);
}
