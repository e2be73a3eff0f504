/*
 * Logs failed fetches as one warning for each source and cause, which names the
 * fix. Other failures are logged only for debugging, until the source recovers.
 * Safe from any thread.
 */
#pragma once

#include "base/request.h"

struct fallback_log;

/* For a process that lasts. It remembers its warnings in memory. */
struct fallback_log *fallback_log_new(void);

/*
 * For a program that runs once for each build. Its processes count together in
 * the cache, and the one that meets failure number threshold warns, whatever
 * the log's level. The warning is also appended to CHARTFS_WARNINGS, if that is
 * set. Returns NULL if the cache cannot be opened, and warns at once if its
 * content is another user's.
 */
struct fallback_log *fallback_log_new_shared(const char *cache,
					     const char *program,
					     unsigned threshold);
void fallback_log_free(struct fallback_log *log);

/* Warns in that way, each time, that such a program has no engine. */
void fallback_log_no_cache(const GError *error);

/* Warns in that way if a lock lacks the chart of request. */
void fallback_log_not_locked(const struct request *request);

/* Ignores later failures, which come of stopping and not of any source. */
void fallback_log_stop(struct fallback_log *log);

/*
 * A request for a git repository has the remote as its repository, and no name.
 * Its version is the catalog's revision, or NULL if git goes to the origin.
 * Both functions do nothing if log is NULL.
 */
void fallback_log_failure(struct fallback_log *log,
			  const struct request *request, const GError *error);

/* Call this unless the answer was stale. downloaded means from the origin. */
void fallback_log_success(struct fallback_log *log,
			  const struct request *request, bool downloaded);

typedef struct fallback_log fallback_log_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(fallback_log_t, fallback_log_free)
