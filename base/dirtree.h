/* Walking and deleting trees of files. Links are never followed. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

/* Gets each path with its status; returning false ends the walk. */
typedef bool dirtree_visitor(const char *path, const struct stat *status,
			     void *data);

/* Visits path and all below it, contents first, but not what has vanished. */
bool dirtree_walk(const char *path, dirtree_visitor *visit, void *data);

/* The sum of the sizes of the files at or below path. */
uint64_t dirtree_size(const char *path);

/* Deletes a file or a tree. Returns false with errno set. */
bool dirtree_remove(const char *path);

/* As g_get_real_time() counts. */
int64_t dirtree_modified(const struct stat *status);

/* Does nothing where the cache is read-only. */
void dirtree_set_modified(const char *path, int64_t time);
