/* Lock-free counters and histograms, which a mount shares with its worker. */
#pragma once

#include "base/error.h"

#include <stdint.h>

enum metric {
	METRIC_HITS,
	METRIC_MISSES,
	METRIC_COALESCED_WAITS,
	METRIC_FALLBACKS,
	METRIC_STALE_SERVES,
	METRIC_REPUBLISHED,
	METRIC_DIGEST_MISMATCHES,
	METRIC_ORIGIN_REQUESTS,
	METRIC_RETRIES,
	METRIC_DOWNLOADED_BYTES,
	METRIC_SERVED_BYTES,
	METRIC_EVICTIONS,
	METRIC_SHARED_HITS,
	METRIC_SHARED_PUBLISHES,
	METRIC_WORKER_RESTARTS,
	METRIC_FUSE_REQUESTS,
	METRIC_SKIPPED_REQUESTS,
	METRIC_PROBES,
	METRIC_REMEMBERED_MISSES,
	METRIC_REFUSALS,
	METRIC_CACHE_BYTES,	  /* a gauge */
	METRIC_UNHEALTHY_ORIGINS, /* a gauge */
	METRIC_COUNT,
};

enum histogram {
	HISTOGRAM_FETCH,
	HISTOGRAM_FUSE,
	HISTOGRAM_COUNT,
};

/*
 * Moves the counters to shared memory, unless they are there already. Returns
 * a descriptor for it, which the caller closes, or -1.
 */
int metrics_share(void);

/*
 * Makes this process count into the memory of another's metrics_share(). On
 * failure it goes on counting by itself. The caller keeps fd.
 */
bool metrics_attach(int fd);

/* From now on, no other process sees what this one counts. */
void metrics_detach(void);

/*
 * Lists every number as "NAME=VALUE", for a process of another version. That
 * one takes the numbers that it knows, and ignores other entries.
 */
char **metrics_save(void);
void metrics_restore(char **saved);

void metrics_add(enum metric metric, uint64_t amount);
void metrics_set(enum metric metric, uint64_t value);
void metrics_count_error(enum error_code cause);
void metrics_observe(enum histogram histogram, int64_t microseconds);

uint64_t metrics_get(enum metric metric);
uint64_t metrics_get_errors(enum error_code cause);

/* A fixed lower-case word for JSON, such as "stale_serves". */
const char *metrics_name(enum metric metric);

/* Appends every counter and histogram in Prometheus's text format. */
void metrics_render(GString *out);

/* Appends a gauge that the caller keeps itself; name lacks "chartfs_". */
void metrics_render_gauge(GString *out, const char *name, const char *help,
			  uint64_t value);

/* The same for a counter, whose name also lacks "_total". */
void metrics_render_counter(GString *out, const char *name, const char *help,
			    uint64_t value);

/* Appends the gauge that has this release's version as a label. */
void metrics_render_build_info(GString *out);
