#include "base/dirtree.h"

#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <stdio.h>

bool dirtree_walk(const char *path, dirtree_visitor *visit, void *data)
{
	struct stat status;
	if (lstat(path, &status) != 0)
		return errno == ENOENT;

	g_autoptr(GDir) directory =
		S_ISDIR(status.st_mode) ? g_dir_open(path, 0, NULL) : NULL;
	const char *name;
	while (directory && (name = g_dir_read_name(directory))) {
		g_autofree char *child = g_build_filename(path, name, NULL);
		if (!dirtree_walk(child, visit, data))
			return false;
	}
	return visit(path, &status, data);
}

static bool add_size(const char *path G_GNUC_UNUSED, const struct stat *status,
		     void *data)
{
	uint64_t *size = data;

	if (S_ISREG(status->st_mode))
		*size += status->st_size;
	return true;
}

uint64_t dirtree_size(const char *path)
{
	uint64_t size = 0;

	dirtree_walk(path, add_size, &size);
	return size;
}

static bool remove_one(const char *path,
		       const struct stat *status G_GNUC_UNUSED,
		       void *data G_GNUC_UNUSED)
{
	return remove(path) == 0 || errno == ENOENT;
}

bool dirtree_remove(const char *path)
{
	return dirtree_walk(path, remove_one, NULL);
}

int64_t dirtree_modified(const struct stat *status)
{
	return status->st_mtim.tv_sec * G_USEC_PER_SEC +
	       status->st_mtim.tv_nsec / 1000;
}

void dirtree_set_modified(const char *path, int64_t time)
{
	const struct timespec times[] = {
		{ .tv_nsec = UTIME_OMIT },
		{ time / G_USEC_PER_SEC, time % G_USEC_PER_SEC * 1000 },
	};

	utimensat(AT_FDCWD, path, times, AT_SYMLINK_NOFOLLOW);
}
