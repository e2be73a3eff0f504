/* What the render cache does after it has answered, in a daemon. */
#pragma once

#include "cli/render/entry.h"

/* Why a chart is barred, for status. */
#define BARRED_REASON "it is barred, since a check found a wrong render of it"

/*
 * For a sample of hits, has helm render the job again. If it prints something
 * else, the entry is evicted and the chart is barred.
 */
void render_background_check(const struct render_job *job,
			     const struct render_entry *served);

/* Has chartfs trim the cache, if that may be over its quota or is due. */
void render_background_trim(const struct render_store *store);
