/*
 * Records what "chartfs refresh" has named, for every process on the cache. A
 * url is a repository's, as it is shown. A name is a chart's, or "" for the
 * whole repository.
 */
#pragma once

#include "index/cache.h"

/* Stands for a repository's index, which a refresh of any chart covers. */
#define REFRESH_INDEX "/"

/* With url NULL, names everything. Call refresh_trim() after the last. */
bool refresh_record(const struct cache *cache, const char *url,
		    const char *name, GError **error);
void refresh_trim(const struct cache *cache);

/* The g_get_real_time() of the last refresh that covers this, or 0. */
int64_t refresh_time(const struct cache *cache, const char *url,
		     const char *name);
