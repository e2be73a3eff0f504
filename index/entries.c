#include "index/entries.h"

#include "base/error.h"
#include "index/temp_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

GArray *entries_keys(const struct cache *cache, enum cache_area area)
{
	GArray *keys = g_array_new(false, false, sizeof(struct digest));
	g_autofree char *path = cache_file(cache, area, NULL);
	g_autoptr(GDir) directory = g_dir_open(path, 0, NULL);
	const char *name;

	while (directory && (name = g_dir_read_name(directory))) {
		struct digest key;
		if (digest_parse(name, &key, NULL) &&
		    strcmp(name, digest_hex(&key).text) == 0)
			g_array_append_val(keys, key);
	}
	return keys;
}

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

bool entries_discard(const struct cache *cache, const char *path,
		     GError **error)
{
	g_autofree char *unique = g_uuid_string_random();
	g_autofree char *name = g_strconcat(TEMP_FILE_PREFIX, unique, NULL);
	g_autofree char *aside = cache_file(cache, AREA_TEMP, name);

	/* A full disk may refuse the rename, and is when deleting matters. */
	return dirtree_remove(rename(path, aside) == 0 ? aside : path) ||
	       fail_errno(error, "cannot delete %s", path);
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
