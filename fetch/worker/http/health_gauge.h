/* Keeps the metric that counts the origins with a health record. */
#pragma once

#include "index/cache.h"

/*
 * Counts them again if has_changed. Otherwise it does so only now and then, to
 * notice what other processes have recorded, since counting reads every record.
 */
void health_gauge_update(const struct cache *cache, bool has_changed);
