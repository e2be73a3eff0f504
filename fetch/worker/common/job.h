/* A job is the context of one call to the worker. One thread uses it. */
#pragma once

#include "base/digest.h"

#include <glib.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The fix for an error that comes of being offline. */
#define OFFLINE_FIX "remove offline from [cache], or run \"chartfs import\""

struct cache;
struct config;
struct pool;
struct progress;
struct project_use;
struct ttl_table;
struct work;

/* The pointers are borrowed, and shared with other jobs. */
struct job {
	struct config *config;
	struct cache *cache;
	const char *salt; /* the cache's, for hashing credentials */
	struct pool *connections;
	struct ttl_table *ttl_table; /* registries' tokens, and reminders */
	struct work *work;	     /* see scheduler.h; may be NULL */
	struct progress *progress;   /* see progress.h; may be NULL */
	int64_t deadline;	     /* monotonic; see also job_deadline() */
	bool offline;		     /* by the config, or for this job alone */
	int64_t patience;	     /* limits job_patience(), unless 0 */
	int64_t max_silence; /* ends a request that is silent so long, unless 0
			      */
	bool ambient;	     /* the user's own credential files may be read */
	/* Those of a mount's caller, as name, URL, name and so on; or NULL. */
	char **repositories;
	const char *project; /* whose Secrets may name repositories, or NULL */
	struct project_use *project_use; /* see project_use.h; may be NULL */
	/* The archives that the engine already has a verified copy of. */
	const struct digest *known;
	size_t known_count;
	/* The charts that it holds (see unpacked.h); NULL if it wants archives.
	 */
	GPtrArray *unpacked;
	/* See mirrors.h. NULL unless the job is a diagnosis. */
	GPtrArray *failed_mirrors;
};

/* A diagnosis must ask the source itself, whatever is known of its health. */
static inline bool job_is_diagnosis(const struct job *job)
{
	return job->failed_mirrors != NULL;
}

static inline bool job_knows(const struct job *job, const struct digest *digest)
{
	for (size_t i = 0; i < job->known_count; i++)
		if (digest_equal(&job->known[i], digest))
			return true;
	return false;
}
