/* Walking and deleting what lies in the cache. Links are never followed. */
#pragma once

#include "base/dirtree.h"
#include "index/cache.h"

/* The keys (struct digest) in area. Other names are not ours to touch. */
GArray *entries_keys(const struct cache *cache, enum cache_area area);

/* Like dirtree_remove(), but a tree vanishes from its place all at once. */
bool entries_discard(const struct cache *cache, const char *path,
		     GError **error);
