#include "index/json_file.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/timing.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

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
	return fd_lock(fd, lock, JSON_FILE_LOCK_TIMEOUT) ? g_steal_fd(&fd) : -1;
}

/* The file is empty from its creation until its first write. */
static json_t *load(int fd, const char *path, GError **error)
{
	g_autoptr(GBytes) content = fd_read_all(fd, JSON_FILE_MAX_SIZE);

	if (!content)
		return fail_errno_null(error, "cannot read %s", path);
	return g_bytes_get_size(content) == 0
		       ? json_object()
		       : json_read_object(path, content, error);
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

json_t *json_file_read(const char *path, GError **error)
{
	autofd int fd = open_locked(path, O_RDONLY, LOCK_SH);

	if (fd >= 0)
		return load(fd, path, error);
	return errno == ENOENT ? json_object()
			       : fail_errno_null(error, "cannot read %s", path);
}

bool json_file_update(const char *path, json_file_editor *edit,
		      const void *data, GError **error)
{
	autofd int fd = open_locked(path, O_RDWR | O_CREAT, LOCK_EX);
	if (fd < 0)
		return fail_errno(error, "cannot open %s", path);

	json_auto_t *object = load(fd, path, NULL) ?: json_object();
	edit(object, data);
	return save(fd, path, object, error);
}

uint64_t json_count(const json_t *object, const char *name)
{
	json_int_t value = json_integer_value(json_object_get(object, name));

	return MAX(value, 0);
}

void json_count_set(json_t *object, const char *name, uint64_t count)
{
	json_object_set_new(object, name,
			    json_integer((json_int_t)MIN(count, INT64_MAX)));
}
