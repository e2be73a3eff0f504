#include "index/temp_file.h"

#include "base/error.h"
#include "base/fd.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

struct draft *draft_new_unprepared(const struct cache *cache, GError **error)
{
	for (;;) {
		g_autofree char *path =
			cache_file(cache, AREA_DRAFTS, DRAFT_PREFIX "XXXXXX");
		int fd = g_mkstemp_full(path, O_RDWR | O_CLOEXEC, 0600);
		if (fd < 0)
			return fail_errno_null(error, "cannot write to %s",
					       cache_path(cache));

		g_autoptr(draft_t) draft = g_new(struct draft, 1);
		draft->path = g_steal_pointer(&path);
		draft->fd = fd;

		struct stat status;
		if (TEMP_FAILURE_RETRY(flock(fd, LOCK_SH)) != 0 ||
		    fstat(fd, &status) != 0)
			return fail_errno_null(error, "cannot lock %s",
					       draft->path);
		/* The cleaner may have come between creating and locking. */
		if (status.st_nlink > 0)
			return g_steal_pointer(&draft);
	}
}

struct draft *draft_new(const struct cache *cache, GError **error)
{
	if (!cache_prepare(cache, error))
		return NULL;
	return draft_new_unprepared(cache, error);
}

bool draft_write(struct draft *draft, const void *data, size_t size,
		 GError **error)
{
	return fd_write_all(draft->fd, data, size) ||
	       fail_errno(error, "cannot write %s", draft->path);
}

/*
 * The directory is not synced: if power fails before the rename reaches the
 * disk, the file is merely absent, which a cache may always be.
 */
bool draft_publish(struct draft *draft, const char *path, GError **error)
{
	if (fsync(draft->fd) != 0)
		return fail_errno(error, "cannot sync %s", draft->path);
	if (rename(draft->path, path) != 0)
		return fail_errno(error, "cannot create %s", path);
	g_clear_pointer(&draft->path, g_free);
	return true;
}

void draft_free(struct draft *draft)
{
	if (!draft)
		return;
	if (draft->path)
		unlink(draft->path);
	fd_close(&draft->fd);
	g_free(draft->path);
	g_free(draft);
}

bool draft_put(const struct cache *cache, const char *path, const void *data,
	       size_t size, GError **error)
{
	g_autoptr(draft_t) draft = draft_new(cache, error);

	return draft && draft_write(draft, data, size, error) &&
	       draft_publish(draft, path, error);
}
