/*
 * The file holds one JSON object, which is rewritten in place under flock().
 * That needs no new disk block and no sync, and one small write cannot be cut
 * short by a kill. A writer keeps the members that it does not know.
 */
#include "index/standin_counters.h"

#include "base/fd.h"
#include "base/json.h"
#include "base/log.h"
#include "base/timing.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

/* The number is the version of the format. Another version is another file. */
#define FILE_NAME "stand-in-counters.1.json"
#define MAX_FILE_SIZE 4096

const enum metric standin_metrics[] = {
	METRIC_HITS,	     METRIC_MISSES,	     METRIC_FALLBACKS,
	METRIC_STALE_SERVES, METRIC_ORIGIN_REQUESTS, METRIC_COUNT,
};

/* Returns -1 with errno set. */
static int open_locked(const char *path, int flags, int lock)
{
	autofd int fd =
		open(path, flags | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600);
	struct stat status;
	if (fd < 0 || fstat(fd, &status) != 0)
		return -1;
	if (!S_ISREG(status.st_mode)) {
		errno = EINVAL;
		return -1;
	}
	return fd_lock(fd, lock, COUNTERS_LOCK_TIMEOUT) ? g_steal_fd(&fd) : -1;
}

/* The file is empty from its creation until its first write. */
static json_t *load(int fd, const char *path, GError **error)
{
	g_autoptr(GBytes) content = fd_read_all(fd, MAX_FILE_SIZE);

	if (!content)
		return fail_errno_null(error, "cannot read %s", path);
	return g_bytes_get_size(content) == 0
		       ? json_object()
		       : json_read_object(path, content, error);
}

static uint64_t value_of(json_t *object, enum metric metric)
{
	json_int_t value = json_integer_value(
		json_object_get(object, metrics_name(metric)));

	return MAX(value, 0);
}

static uint64_t amount_to_add(enum metric metric, bool fell_back)
{
	if (metric == METRIC_FALLBACKS)
		return fell_back;
	if (fell_back && metric != METRIC_ORIGIN_REQUESTS)
		return 0;
	return metrics_get(metric);
}

/* A write beyond the file size limit would raise SIGXFSZ. */
static bool may_write(size_t size)
{
	struct rlimit limit;

	errno = EFBIG;
	return getrlimit(RLIMIT_FSIZE, &limit) == 0 && size <= limit.rlim_cur;
}

static bool save(int fd, const char *path, const json_t *object, GError **error)
{
	g_autoptr(GBytes) content = json_write(object);
	size_t size = 0;
	const void *data = g_bytes_get_data(content, &size);

	return (may_write(size) && pwrite(fd, data, size, 0) == (ssize_t)size &&
		ftruncate(fd, (off_t)size) == 0) ||
	       fail_errno(error, "cannot write %s", path);
}

static bool add(const char *path, bool fell_back, GError **error)
{
	autofd int fd = open_locked(path, O_RDWR | O_CREAT, LOCK_EX);
	if (fd < 0)
		return fail_errno(error, "cannot open %s", path);

	/* A damaged file starts again, as Prometheus lets a counter do. */
	json_auto_t *object = load(fd, path, NULL) ?: json_object();
	for (const enum metric *next = standin_metrics; *next != METRIC_COUNT;
	     next++) {
		uint64_t sum = value_of(object, *next) +
			       amount_to_add(*next, fell_back);

		json_object_set_new(
			object, metrics_name(*next),
			json_integer((json_int_t)MIN(sum, INT64_MAX)));
	}
	return save(fd, path, object, error);
}

void standin_counters_add(const char *cache, bool fell_back)
{
	g_autofree char *path = g_build_filename(cache, FILE_NAME, NULL);
	g_autoptr(GError) error = NULL;

	if (!add(path, fell_back, &error))
		log_debug("this command is not counted: %s", error->message);
}

bool standin_counters_read(const char *cache, struct standin_counters *out,
			   GError **error)
{
	g_autofree char *path = g_build_filename(cache, FILE_NAME, NULL);
	autofd int fd = open_locked(path, O_RDONLY, LOCK_SH);

	*out = (struct standin_counters){ 0 };
	if (fd < 0)
		return errno == ENOENT ||
		       fail_errno(error, "cannot read %s", path);

	json_auto_t *object = load(fd, path, error);
	if (!object)
		return false;
	for (const enum metric *next = standin_metrics; *next != METRIC_COUNT;
	     next++)
		out->values[*next] = value_of(object, *next);
	return true;
}
