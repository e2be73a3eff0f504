/*
 * Measures the cache, and evicts from it to keep it within its quota. An item
 * on which any process holds a shared flock() is in use, and is never evicted.
 */
#pragma once

#include "index/cache.h"

/* An archive, an index, a git mirror or a render. */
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

/*
 * Deletes an item, unless dry_run; chart_db_prune() then deletes its records.
 * Fails with CHARTFS_ERROR_DENIED if the item is in use.
 */
bool quota_evict_item(const struct cache *cache, const struct quota_item *item,
		      bool dry_run, GError **error);

/* The sum of the sizes of an array of items. */
uint64_t quota_size(const GArray *items);

/* What counts against the quota: the items and the chart database. */
uint64_t quota_usage(const struct cache *cache, const GArray *items);

/*
 * Evicts items, in their order, until excess bytes are freed, and returns
 * those that went. With dry_run it only returns them.
 */
GArray *quota_evict(const struct cache *cache, const GArray *items,
		    uint64_t excess, bool dry_run, GError **error);

/*
 * Moves the renders that have not been used for ttl to the front of items, for
 * quota_evict(). Returns their size.
 */
uint64_t quota_put_expired_first(GArray *items, int64_t ttl);

/* Deletes what killed processes left. Returns its size. */
uint64_t quota_sweep(const struct cache *cache, bool dry_run);

/*
 * Evicts the least recently used items until the cache fits in max_size. Does
 * nothing if another thread is already queued to do so, which assumes that a
 * process has only one cache.
 */
bool quota_trim(struct cache *cache, uint64_t max_size, GError **error);

/*
 * The same, for when no build waits. A cache with many items is not measured
 * again while it surely has room. Once it is full, the call may sleep first, so
 * that one trim serves many downloads.
 */
bool quota_trim_lazily(struct cache *cache, uint64_t max_size, GError **error);
