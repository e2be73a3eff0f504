/*
 * The projection for Helm: the archives that a chart's charts/ lacks. Helm
 * finds them only by listing, so this module follows its loader's steps:
 *
 *  1. The probe: it looks for .helmignore, and reads it if it is there.
 *  2. It lists the chart, and is shown a charts/.
 *  3. It reads each file, .helmignore and Chart.yaml among them.
 *  4. It lists charts/, and waits there for the fetch.
 *
 * A walk of the tree, or Helm's own walk of a subchart, has no step 1. A caller
 * with VIEW_LISTED needs none. chart is a directory, relative to the mount.
 *
 * Every function is safe from any thread. Only the restore and step 2
 * block, as the functions of plan_table.h do.
 */
#pragma once

#include "fs/inode/chart_slot.h"
#include "fs/projection/plan_table.h"
#include "fs/projection/renders.h"

#define CHARTS_NAME "charts"

struct helm_projection;

/* The arguments must outlast the result. */
struct helm_projection *
helm_projection_new(const struct filesystem_options *mount,
		    struct callers *callers, struct plan_table *plans,
		    struct slots *slots, struct renders *renders);
void helm_projection_free(struct helm_projection *helm);

/*
 * Rebuilds a new table from its records; see slots_restore(). Callers have been
 * kept waiting since that time, which does not count against their probes.
 */
void helm_projection_restore(struct helm_projection *helm, int64_t since);

/*
 * Step 1. reader tells apart the processes that read .helmignore, even on a
 * blind mount; it is 0 for a mere lookup of that name.
 */
void helm_projection_probe(struct helm_projection *helm,
			   const struct caller *caller, const char *chart,
			   uint64_t reader);

/*
 * Takes back one probe: its reader has gone on to Chart.yaml, or the lookup
 * was for creating .helmignore.
 */
void helm_projection_end_probe(struct helm_projection *helm,
			       const struct caller *caller, const char *chart,
			       uint64_t reader);

enum chart_listing {
	LISTING_REAL,
	LISTING_WITH_CHARTS,
	LISTING_UNDECIDED, /* ask again after callers_wait() */
};

/* Step 2. */
enum chart_listing helm_projection_list_chart(struct helm_projection *helm,
					      const struct caller *caller,
					      const char *chart);

/* Step 4. Starts the fetch, and returns the slot to wait for; or NULL. */
struct slot *helm_projection_load(struct helm_projection *helm,
				  const struct caller *caller,
				  const char *chart);

/*
 * The slot whose archives belong in a listing of charts/ now, or NULL. With
 * loader false, the caller may be anybody who asks for charts/ by its path.
 */
struct slot *helm_projection_listed(struct helm_projection *helm,
				    const struct caller *caller,
				    const char *chart, bool loader);

/* The slots (struct slot *) to find a name in, the best first. */
GPtrArray *helm_projection_slots(struct helm_projection *helm,
				 const struct caller *caller, const char *chart,
				 const char *name);

/* An archive has been deleted, or with name NULL the whole charts/. */
void helm_projection_remove(struct helm_projection *helm, const char *chart,
			    const char *name);

/* Forgets what has expired. */
void helm_projection_sweep(struct helm_projection *helm);
