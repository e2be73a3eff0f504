/*
 * The stand-in's counters. Each of its processes lasts for one command, so they
 * add up their counts in a file of the cache.
 */
#pragma once

#include "base/metrics.h"

#include <stdbool.h>

struct standin_counters {
	uint64_t values[METRIC_COUNT]; /* 0 unless in standin_metrics */
};

/* The metrics that are kept. METRIC_COUNT ends the list. */
extern const enum metric standin_metrics[];

/*
 * Adds this process's metrics to the counters in the cache directory. Call it
 * once, after the last fetch. If the command fell back to helm, then that is
 * counted, and none of its charts counts as served. Does nothing if the cache
 * cannot be written.
 */
void standin_counters_add(const char *cache, bool fell_back);

/* Creates nothing. Gives zeros if the stand-in has not used the cache. */
bool standin_counters_read(const char *cache, struct standin_counters *out,
			   GError **error);
