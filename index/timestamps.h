/*
 * Timestamps that the processes on one cache share. Each is an empty file,
 * named by a key, whose modification time is the value. A set's directory is
 * made when first needed, and keeps only its newest timestamps.
 */
#pragma once

#include "index/cache.h"

enum timestamp_set {
	TIMESTAMPS_REFRESH, /* when "chartfs refresh" last named something */
	TIMESTAMPS_RENDER, /* when the stand-in last served Argo CD something */
	TIMESTAMPS_LOGIN,  /* when a registry last accepted a login */
	TIMESTAMPS_BARRED, /* when a chart was barred from the render cache */
};

/* A g_get_real_time(), or 0 if key has no timestamp. */
int64_t timestamp_get(const struct cache *cache, enum timestamp_set set,
		      const struct digest *key);

/* Sets key's timestamp to now. Call timestamps_trim() after the last. */
bool timestamp_touch(const struct cache *cache, enum timestamp_set set,
		     const struct digest *key, GError **error);

void timestamp_remove(const struct cache *cache, enum timestamp_set set,
		      const struct digest *key);

/* If the set has more than limit timestamps, deletes the oldest quarter. */
void timestamps_trim(const struct cache *cache, enum timestamp_set set,
		     unsigned limit);
