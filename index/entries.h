/* Walking and deleting what lies in the cache. Links are never followed. */
#pragma once

#include "index/cache.h"

#include <sys/stat.h>

/* The keys (struct digest) in area. Other names are not ours to touch. */
GArray *entries_keys(const struct cache *cache, enum cache_area area);

/* Gets each path with its status; returning false ends the walk. */
typedef bool dirtree_visitor(const char *path, const struct stat *status,
			     void *data);

/* Visits path and all below it, contents first, but not what has vanished. */
bool dirtree_walk(const char *path, dirtree_visitor *visit, void *data);

/* The sum of the sizes of the files at or below path. */
uint64_t dirtree_size(const char *path);

/* Deletes a file or a tree. Returns false with errno set. */
bool dirtree_remove(const char *path);

/* Like dirtree_remove(), but a tree vanishes from its place all at once. */
bool entries_discard(const struct cache *cache, const char *path,
		     GError **error);

/* As g_get_real_time() counts. */
int64_t dirtree_modified(const struct stat *status);

/* Does nothing where the cache is read-only. */
void dirtree_set_modified(const char *path, int64_t time);
