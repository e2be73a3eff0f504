/*
 * What takes up room in the cache, and evicting it. Whatever any process holds
 * a shared flock() on is in use, and is spared.
 */
#pragma once

#include "index/cache.h"

/* An archive, an index or a git mirror. */
struct quota_item {
	enum cache_area area;
	struct digest key;
	uint64_t size;
	int64_t used; /* by g_get_real_time() */
};

/* Returns false if there is no such item. */
bool quota_find(const struct cache *cache, enum cache_area area,
		const struct digest *key, struct quota_item *item);

/* Every struct quota_item, the least recently used first. */
GArray *quota_list(const struct cache *cache);

bool item_is_in_use(const struct cache *cache, const struct quota_item *item);

/*
 * Deletes an item, whose records are then chart_db_prune()'s to delete. Fails
 * with CHARTFS_ERROR_DENIED if it is in use.
 */
bool quota_evict_item(const struct cache *cache, const struct quota_item *item,
		      GError **error);

/* What counts against the quota: items, and the catalog. */
uint64_t quota_usage(const struct cache *cache, const GArray *items);

/* max_size, or less on a filesystem so small that this would fill it. */
uint64_t quota_limit(const struct cache *cache, uint64_t max_size);

/*
 * Evicts items, in their order, until excess bytes are freed, and returns
 * those that went. With dry_run it only returns them.
 */
GArray *quota_evict(const struct cache *cache, const GArray *items,
		    uint64_t excess, bool dry_run, GError **error);

/* Deletes what killed processes left. Returns its size. */
uint64_t quota_sweep(const struct cache *cache, bool dry_run);

/*
 * Evicts what was used least recently and is not in use, down to max_size; or
 * leaves that to another thread that is about to. A process has one cache.
 */
bool quota_trim(struct cache *cache, uint64_t max_size, GError **error);
