#include "index/temp_file.h"

#include "base/error.h"
#include "base/fd.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

struct temp_file *temp_file_new_unprepared(const struct cache *cache,
					   GError **error)
{
	for (;;) {
		g_autofree char *path =
			cache_file(cache, AREA_TEMP, TEMP_FILE_PREFIX "XXXXXX");
		int fd = g_mkstemp_full(path, O_RDWR | O_CLOEXEC, 0600);
		if (fd < 0)
			return fail_errno_null(error, "cannot write to %s",
					       cache_path(cache));

		g_autoptr(temp_file_t) temp = g_new(struct temp_file, 1);
		temp->path = g_steal_pointer(&path);
		temp->fd = fd;

		struct stat status;
		if (TEMP_FAILURE_RETRY(flock(fd, LOCK_SH)) != 0 ||
		    fstat(fd, &status) != 0)
			return fail_errno_null(error, "cannot lock %s",
					       temp->path);
		/* quota_sweep() may have deleted it before we locked it. */
		if (status.st_nlink > 0)
			return g_steal_pointer(&temp);
	}
}

struct temp_file *temp_file_new(const struct cache *cache, GError **error)
{
	if (!cache_prepare(cache, error))
		return NULL;
	return temp_file_new_unprepared(cache, error);
}

bool temp_file_write(struct temp_file *temp, const void *data, size_t size,
		     GError **error)
{
	return fd_write_all(temp->fd, data, size) ||
	       fail_errno(error, "cannot write %s", temp->path);
}

/*
 * The directory is not synced: if power fails before the rename reaches the
 * disk, the file is merely absent, which a cache may always be.
 */
bool temp_file_publish(struct temp_file *temp, const char *path, GError **error)
{
	if (fsync(temp->fd) != 0)
		return fail_errno(error, "cannot sync %s", temp->path);
	if (rename(temp->path, path) != 0)
		return fail_errno(error, "cannot create %s", path);
	g_clear_pointer(&temp->path, g_free);
	return true;
}

void temp_file_free(struct temp_file *temp)
{
	if (!temp)
		return;
	if (temp->path)
		unlink(temp->path);
	fd_close(&temp->fd);
	g_free(temp->path);
	g_free(temp);
}

bool temp_file_put(const struct cache *cache, const char *path,
		   const void *data, size_t size, GError **error)
{
	g_autoptr(temp_file_t) temp = temp_file_new(cache, error);

	return temp && temp_file_write(temp, data, size, error) &&
	       temp_file_publish(temp, path, error);
}
