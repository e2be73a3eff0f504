/*
 * Keeps the cached copy of a source's index, or of a registry's tags, up to
 * date. via is the query's source or a mirror of it.
 */
#pragma once

#include "fetch/worker/resolve/query.h"
#include "index/repo_index.h"

/* As not_before: download the index, whatever the cache holds. */
#define INDEX_UNCACHED INT64_MAX

/* The key of the cached index. */
struct digest index_refresh_key(const struct query *query,
				const struct source *via);

/* The cached entries that the query selects from, however old; or NULL. */
struct index_entries *index_refresh_cached(const struct query *query,
					   const struct source *via);

/*
 * The chart's index entries. Asks via, under the single-flight lock, unless it
 * has confirmed the cached ones since not_before, a g_get_real_time(). Blocks.
 */
struct index_entries *index_refresh(const struct query *query,
				    const struct source *via,
				    int64_t not_before, GError **error);

/*
 * How long a silence of via shows that something is wrong, going by its latest
 * answer to this process; or 0 if there has been none.
 */
int64_t index_refresh_unusual_silence(const struct query *query,
				      const struct source *via);

/* Caches an index that has just been downloaded. Only logs a failure. */
void index_refresh_store(const struct query *query, const struct source *via,
			 struct repo_index_writer *writer,
			 struct index_entries *entries);

/* Copies a chart's own cached list, if it has one, with the list's age. */
void index_refresh_copy(const struct query *query, const struct source *from,
			const struct source *to);
