#include "index/blobs.h"

#include "base/error.h"
#include "base/fd.h"
#include "index/temp_file.h"
#include "index/usage.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

/* A larger file is hashed on disk before it is read into memory. */
#define MAX_UNVERIFIED_SIZE (16 << 20)

static GBytes *read_verified(int fd, const char *path,
			     const struct digest *expected, GError **error)
{
	struct stat status;
	struct digest actual;

	if (fstat(fd, &status) != 0)
		return fail_errno_null(error, "cannot read %s", path);
	if (status.st_size <= MAX_UNVERIFIED_SIZE ||
	    (digest_of_fd(fd, &actual) && digest_equal(&actual, expected))) {
		g_autoptr(GBytes) bytes = fd_read_all(fd, status.st_size);
		if (!bytes)
			return fail_errno_null(error, "cannot read %s", path);

		actual = digest_of_bytes(bytes);
		if (digest_equal(&actual, expected))
			return g_steal_pointer(&bytes);
	}
	return fail_null(error, CHARTFS_ERROR_CORRUPT,
			 "%s does not match its digest", path);
}

static int open_blob(const char *path, GError **error)
{
	int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC);

	if (fd < 0 && errno == ENOENT)
		error_set(error, CHARTFS_ERROR_NOT_FOUND, "%s is missing",
			  path);
	else if (fd < 0)
		error_set_errno(error, "cannot open %s", path);
	return fd;
}

GBytes *blobs_read(struct cache *cache, const struct digest *digest,
		   GError **error)
{
	g_autofree char *path = cache_key_path(cache, AREA_BLOBS, digest);
	autofd int fd = open_blob(path, error);

	return fd < 0 ? NULL : read_verified(fd, path, digest, error);
}

GBytes *blobs_get(struct cache *cache, const struct digest *digest, int *lease,
		  GError **error)
{
	g_autofree char *path = cache_key_path(cache, AREA_BLOBS, digest);
	autofd int fd = open_blob(path, error);
	if (fd < 0)
		return NULL;

	/* If eviction got there first, the open file is still good to read. */
	flock(fd, LOCK_SH | LOCK_NB);

	GError *cause = NULL;
	GBytes *bytes = read_verified(fd, path, digest, &cause);
	if (!bytes) {
		if (error_is(cause, CHARTFS_ERROR_CORRUPT))
			unlink(path);
		g_propagate_error(error, cause);
		return NULL;
	}

	futimens(fd, NULL);
	if (lease)
		*lease = g_steal_fd(&fd);
	return bytes;
}

bool blobs_put(struct cache *cache, GBytes *archive, int *lease, GError **error)
{
	/* Replacing a good copy would void the leases that are held on it. */
	struct digest digest = digest_of_bytes(archive);
	g_autoptr(GBytes) present = blobs_get(cache, &digest, lease, NULL);
	if (present)
		return true;

	size_t size;
	const void *data = g_bytes_get_data(archive, &size);
	g_autofree char *path = cache_key_path(cache, AREA_BLOBS, &digest);
	g_autoptr(temp_file_t) temp = temp_file_new(cache, error);
	if (!temp || !temp_file_write(temp, data, size, error) ||
	    !temp_file_publish(temp, path, error))
		return false;

	usage_note_added(cache, size);
	*lease = g_steal_fd(&temp->fd);
	return true;
}

int blobs_lease(struct cache *cache, const struct digest *digest)
{
	g_autofree char *path = cache_key_path(cache, AREA_BLOBS, digest);
	int fd = open_blob(path, NULL);

	if (fd >= 0) {
		flock(fd, LOCK_SH | LOCK_NB);
		futimens(fd, NULL);
	}
	return fd;
}
