/*
 * Walks, measures and deletes trees of files. Each directory is opened relative
 * to its parent's descriptor, so a symbolic link inside a tree is never
 * followed, even if it appears in mid-walk, and paths may exceed PATH_MAX.
 *
 * A parent and a name mean what they do to openat(): AT_FDCWD takes a path.
 */
#pragma once

#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

/* Is called for each file and directory. Returning false ends the walk. */
typedef bool dirtree_visitor(int parent, const char *name,
			     const struct stat *status, void *data);

/* Visits a tree, each directory after its contents. Skips what has vanished. */
bool dirtree_walk(int parent, const char *name, dirtree_visitor *visit,
		  void *data);

/* The sum of the sizes of the files at or below path. */
uint64_t dirtree_size(const char *path);

/* Deletes a file or a tree, if it exists. Returns false with errno set. */
bool dirtree_remove(int parent, const char *name);

/* A file's modification time, in the units of g_get_real_time(). */
int64_t dirtree_modified(const struct stat *status);

/* Sets that time. Does nothing on failure, as on a read-only filesystem. */
void dirtree_set_modified(const char *path, int64_t time);

/* That time for the file at path, or 0 if there is none. */
int64_t dirtree_modified_at(const char *path);

/* If directory has more than limit files, deletes the oldest quarter. */
void dirtree_keep_newest(const char *directory, unsigned limit);
