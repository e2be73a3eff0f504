/*
 * How full the cache is, as far as that is known without reading all of it: the
 * last measurement by any process, and what has been stored since.
 */
#pragma once

#include "index/cache.h"

struct usage_estimate {
	uint64_t items;
	uint64_t measured; /* bytes */
	uint64_t added;	   /* bytes */
};

/* max_size, or less on a filesystem so small that this would fill it. */
uint64_t usage_limit(const struct cache *cache, uint64_t max_size);

/* Returns false if there is no recent measurement. */
bool usage_estimate(const struct cache *cache, struct usage_estimate *out);

/* Counts an archive, an index or a render that has been stored. */
void usage_note_added(const struct cache *cache, uint64_t size);

/* Call these round a measurement, which only one process may make at a time. */
void usage_begin_measuring(const struct cache *cache);
void usage_end_measuring(const struct cache *cache, uint64_t items,
			 uint64_t bytes);
