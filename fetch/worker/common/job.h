/* What one piece of the worker's work runs with. One thread uses a job. */
#pragma once

#include "base/digest.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct cache;
struct config;
struct credentials;
struct http;
struct ttl_table;

/* The pointers are borrowed, and shared with other jobs. */
struct job {
	struct config *config;
	struct cache *cache;
	struct credentials *credentials;
	struct http *http;
	struct ttl_table *remembered; /* tokens, and the like */
	int64_t deadline;	      /* by g_get_monotonic_time() */
	bool offline;		      /* by the config, or for this job alone */
	bool for_owner; /* who asks is the user that chartfs runs as */
	/* Archives of which the one who asks has a verified copy already. */
	const struct digest *known;
	size_t known_count;
};

static inline bool job_knows(const struct job *job, const struct digest *digest)
{
	for (size_t i = 0; i < job->known_count; i++)
		if (digest_equal(&job->known[i], digest))
			return true;
	return false;
}
