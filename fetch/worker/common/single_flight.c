/*
 * A flight is an exclusive flock() on a file named after the key. Its holder
 * unlinks the file before letting go, so no lock files pile up, and a note
 * written into it after that reaches exactly those who have it open.
 */
#include "fetch/worker/common/single_flight.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/metrics.h"
#include "base/timing.h"
#include "index/cache.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define NOTE_MAX_SIZE 65536

struct single_flight {
	char *path;
	int fd; /* -1 if no lock could be had */
	GError *failure;
};

static int open_lock(const struct cache *cache, const char *path)
{
	const int flags = O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC;
	int fd = open(path, flags, 0600);

	if (fd < 0 && errno == ENOENT && cache_prepare(cache, NULL))
		fd = open(path, flags, 0600);
	return fd;
}

static bool wait_for_lock(int fd, int64_t deadline, bool *waited,
			  GError **error)
{
	for (int64_t pause = LOCK_FIRST_POLL;
	     flock(fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
	     pause = MIN(2 * pause, LOCK_SLOWEST_POLL)) {
		if (!*waited)
			metrics_add(METRIC_COALESCED_WAITS, 1);
		*waited = true;

		int64_t left = deadline - g_get_monotonic_time();
		if (left <= 0)
			return fail(error, CHARTFS_ERROR_TIMEOUT,
				    "the deadline passed while waiting for "
				    "another fetch from the same source");
		g_usleep(MIN(pause, left));
	}
	return true;
}

/* A note is the error's code in one byte, and then its message. */
static void write_note(int fd, const GError *failure)
{
	g_autofree char *note =
		g_strdup_printf("%c%s", 'a' + failure->code, failure->message);

	fd_write_all(fd, note, strlen(note));
}

static bool check_note(int fd, GError **error)
{
	g_autoptr(GBytes) note = fd_read_all(fd, NOTE_MAX_SIZE);
	const char *text = note ? g_bytes_get_data(note, NULL) : NULL;

	if (!text || text[0] < 'a' || text[0] >= 'a' + CHARTFS_ERROR_COUNT)
		return true;
	return fail(error, text[0] - 'a', "%s", text + 1);
}

struct single_flight *single_flight_begin(const struct job *job,
					  const char *key, GError **error)
{
	struct digest name = cache_key("flight", key, NULL);
	g_autofree char *path = cache_key_path(job->cache, AREA_LOCKS, &name);
	bool waited = false;

	for (;;) {
		autofd int fd = open_lock(job->cache, path);
		if (fd >= 0 &&
		    !wait_for_lock(fd, job->deadline, &waited, error))
			return NULL;

		struct stat status;
		if (fd >= 0 && fstat(fd, &status) == 0 &&
		    status.st_nlink == 0) {
			if (!check_note(fd, error))
				return NULL;
			continue;
		}

		struct single_flight *flight = g_new0(struct single_flight, 1);
		flight->path = g_steal_pointer(&path);
		flight->fd = g_steal_fd(&fd);
		return flight;
	}
}

void single_flight_fail(struct single_flight *flight, const GError *error)
{
	if (!flight->failure && error && error->domain == CHARTFS_ERROR &&
	    !error_is(error, CHARTFS_ERROR_TIMEOUT))
		flight->failure = g_error_copy(error);
}

void single_flight_end(struct single_flight *flight)
{
	if (!flight)
		return;
	if (flight->fd >= 0 && unlink(flight->path) == 0 && flight->failure)
		write_note(flight->fd, flight->failure);
	fd_close(&flight->fd);
	g_clear_error(&flight->failure);
	g_free(flight->path);
	g_free(flight);
}
