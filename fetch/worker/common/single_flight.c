/*
 * The lock is an exclusive flock() on a file named after the key. Its holder
 * unlinks the file before unlocking, so lock files do not pile up. An error
 * written to it after that reaches exactly the waiters, who have it open.
 * Until then the file is empty, or says how long the holder's origin has been
 * silent, in decimal microseconds.
 */
#include "fetch/worker/common/single_flight.h"

#include "base/dirtree.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/metrics.h"
#include "base/timing.h"
#include "fetch/worker/common/progress.h"
#include "fetch/worker/common/scheduler.h"
#include "index/cache.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_FAILURE_SIZE 65536

struct single_flight {
	char *path;
	int fd; /* -1 if no lock could be had */
	GError *failure;
	struct progress *progress; /* of the job that holds it */
};

/* The struct single_flight * that this thread holds. */
static _Thread_local GSList *held;

static int open_lock(const struct cache *cache, const char *path)
{
	const int flags = O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC;
	int fd = open(path, flags, 0600);

	if (fd < 0 && errno == ENOENT && cache_prepare(cache, NULL))
		fd = open(path, flags, 0600);
	return fd;
}

void single_flight_report_silence(int64_t silence)
{
	g_autofree char *text = g_strdup_printf("%" G_GINT64_FORMAT, silence);

	for (const GSList *link = held; link; link = link->next) {
		const struct single_flight *lock = link->data;

		if (lock->fd >= 0 &&
		    (silence ? pwrite(lock->fd, text, strlen(text), 0)
			     : ftruncate(lock->fd, 0)) < 0)
			log_debug("cannot write %s: %s", lock->path,
				  g_strerror(errno));
	}
}

/* What the lock's holder has reported, or 0. */
static int64_t read_silence(int fd)
{
	char text[sizeof("9223372036854775807")] = "";

	return pread(fd, text, sizeof(text) - 1, 0) > 0
		       ? g_ascii_strtoll(text, NULL, 10)
		       : 0;
}

static bool skip(int64_t silence, GError **error)
{
	metrics_add(METRIC_SKIPPED_REQUESTS, 1);
	return fail(error, CHARTFS_ERROR_UNAVAILABLE,
		    "skipped, since another fetch from the same source has had "
		    "no answer for %.1f s",
		    (double)silence / G_TIME_SPAN_SECOND);
}

/* Fails if the lock's holder has already waited as long as the job would. */
static bool check_silence(const struct job *job, int fd, GError **error)
{
	int64_t silence = read_silence(fd);
	if (!silence)
		return true;

	/* A holder that was killed leaves its report behind. */
	if (flock(fd, LOCK_EX | LOCK_NB) == 0) {
		if (ftruncate(fd, 0) != 0)
			log_debug("cannot empty a lock: %s", g_strerror(errno));
		return true;
	}

	return !silence_exhausts(silence, job_patience(job)) ||
	       skip(silence, error);
}

/* The holder updates the file's modification time while its bytes arrive. */
static void follow_holder(const struct job *job, int fd, int64_t *modified)
{
	struct stat status;
	if (fstat(fd, &status) != 0)
		return;

	int64_t before = *modified;
	*modified = dirtree_modified(&status);
	if (before && before != *modified)
		job_note_others_progress(job);
}

/*
 * Passes the holder's silence on to those who wait for this thread's own locks,
 * and keeps what it last passed on in *silence.
 */
static bool poll_lock(const struct job *job, int fd, bool *waited,
		      int64_t *silence, GError **error)
{
	int64_t patience = job_patience(job);
	int64_t modified = 0;

	for (int64_t pause = LOCK_FIRST_POLL;
	     flock(fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
	     pause = MIN(2 * pause, LOCK_SLOWEST_POLL)) {
		if (!*waited)
			metrics_add(METRIC_COALESCED_WAITS, 1);
		*waited = true;

		int64_t before = *silence;
		*silence = read_silence(fd);
		if (*silence != before)
			single_flight_report_silence(*silence);

		follow_holder(job, fd, &modified);
		int64_t left = job_deadline(job) - g_get_monotonic_time();
		if (left <= 0)
			return fail(error, CHARTFS_ERROR_TIMEOUT,
				    "the deadline passed while waiting for "
				    "another fetch from the same source");
		if (*silence > 0 && *silence >= patience)
			return skip(*silence, error);
		g_usleep(MIN(pause, left));
	}
	return true;
}

static bool wait_for_lock(const struct job *job, int fd, bool *waited,
			  GError **error)
{
	int64_t silence = 0;
	bool locked = poll_lock(job, fd, waited, &silence, error);

	if (silence)
		single_flight_report_silence(0);
	return locked;
}

/*
 * Writes the error's code as one letter, and its message. After a NUL, at which
 * older releases stop reading, come its step as one letter, and its fix.
 * Another NUL follows if it fails closed.
 */
static void write_failure(int fd, const GError *failure)
{
	g_autoptr(GString) content = g_string_new(NULL);

	g_string_printf(content, "%c%s", 'a' + failure->code, failure->message);
	g_string_append_c(content, '\0');
	g_string_append_printf(content, "%c%s", 'a' + error_step(failure),
			       error_fix(failure) ?: "");
	if (error_fails_closed(failure))
		g_string_append_c(content, '\0');
	fd_write_all(fd, content->str, content->len);
}

static bool check_failure(int fd, GError **error)
{
	g_autoptr(GBytes) content = fd_read_all(fd, MAX_FAILURE_SIZE);
	const char *text = content ? g_bytes_get_data(content, NULL) : NULL;

	if (!text || text[0] < 'a' || text[0] >= 'a' + CHARTFS_ERROR_COUNT)
		return true;

	error_set(error, text[0] - 'a', "%s", text + 1);
	size_t step_at = strlen(text) + 1;
	size_t size = g_bytes_get_size(content);
	if (step_at >= size)
		return false;

	error_set_step(error, text[step_at] - 'a', text + step_at + 1);
	if (step_at + strlen(text + step_at) < size)
		error_fail_closed(error);
	return false;
}

struct single_flight *single_flight_begin(const struct job *job,
					  const char *key, GError **error)
{
	struct digest name = cache_key("flight", key, NULL);
	g_autofree char *path = cache_key_path(job->cache, AREA_LOCKS, &name);
	bool waited = false;

	if (!job_admit(job, error))
		return NULL;
	for (;;) {
		autofd int fd = open_lock(job->cache, path);
		if (fd >= 0 && !check_silence(job, fd, error))
			return NULL;
		if (fd >= 0 && !wait_for_lock(job, fd, &waited, error))
			return NULL;

		struct stat status;
		if (fd >= 0 && fstat(fd, &status) == 0 &&
		    status.st_nlink == 0) {
			if (!check_failure(fd, error))
				return NULL;
			continue;
		}

		struct single_flight *lock = g_new0(struct single_flight, 1);
		lock->path = g_steal_pointer(&path);
		lock->fd = g_steal_fd(&fd);
		lock->progress = job->progress;
		job_add_lock(lock->progress, lock->fd);
		held = g_slist_prepend(held, lock);
		return lock;
	}
}

void single_flight_fail(struct single_flight *lock, const GError *error)
{
	if (!lock->failure && error && error->domain == CHARTFS_ERROR &&
	    !error_is(error, CHARTFS_ERROR_TIMEOUT))
		lock->failure = g_error_copy(error);
}

void single_flight_end(struct single_flight *lock)
{
	if (!lock)
		return;
	job_remove_lock(lock->progress, lock->fd);
	held = g_slist_remove(held, lock);
	if (lock->fd >= 0 && unlink(lock->path) == 0 && lock->failure)
		write_failure(lock->fd, lock->failure);
	fd_close(&lock->fd);
	g_clear_error(&lock->failure);
	g_free(lock->path);
	g_free(lock);
}
