/* Keeping a source's index, or a registry's list of tags, up to date. */
#pragma once

#include "fetch/worker/resolve/source.h"
#include "index/repo_index.h"

/* For index_refresh(): download the index, whatever the cache holds. */
#define INDEX_ANEW INT64_MAX

/* The offers of a chart as the cache has them, however old; or NULL. */
struct index_entries *index_cached(const struct job *job,
				   const struct source *source,
				   const char *name);

/*
 * The offers of a chart, as the source gave them no earlier than a
 * g_get_real_time(). Asks under single flight and conditionally. Blocks.
 */
struct index_entries *index_refresh(const struct job *job,
				    const struct source *source,
				    const char *name, int64_t not_before,
				    GError **error);
