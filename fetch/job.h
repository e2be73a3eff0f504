/* What one piece of the worker's work runs with. One thread uses a job. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct cache;
struct config;
struct credentials;
struct http;

/* The pointers are borrowed, and shared with other jobs. */
struct job {
	struct config *config;
	struct cache *cache;
	struct credentials *credentials;
	struct http *http;
	int64_t deadline; /* by g_get_monotonic_time() */
	bool offline;	  /* by the config, or for this job alone */
};
