/*
 * The projection for Helm: archives in a chart's charts/, listed only to one
 * who goes through the steps of Helm's loader, in the order of the functions
 * here. chart is the path of a chart's directory, relative to the mount.
 *
 * Every function is safe from any thread. Only helm_projection_list_chart()
 * blocks, as the functions of plan_table.h do.
 */
#pragma once

#include "fs/inode/chart_slot.h"
#include "fs/projection/plan_table.h"

#define CHARTS_NAME "charts"

struct helm_projection;

/* The arguments must outlast the result. */
struct helm_projection *
helm_projection_new(const struct filesystem_options *mount,
		    struct plan_table *plans, struct slots *slots);
void helm_projection_free(struct helm_projection *helm);

/* The caller has looked for .helmignore; or has now created it after all. */
void helm_projection_probe(struct helm_projection *helm,
			   const struct caller *caller, const char *chart);
void helm_projection_cancel_probe(struct helm_projection *helm,
				  const char *chart);

/* It lists the chart as Helm does. Returns whether to show it a charts/. */
bool helm_projection_list_chart(struct helm_projection *helm,
				const struct caller *caller, const char *chart);

/* It opens Chart.yaml, which starts the fetch. */
void helm_projection_load(struct helm_projection *helm,
			  const struct caller *caller, const char *chart);

/* It lists charts/. Returns the slot to wait for, or NULL. */
struct slot *helm_projection_loading(struct helm_projection *helm,
				     const struct caller *caller,
				     const char *chart);

/*
 * The slot whose archives belong in a listing of charts/ now, or NULL. With
 * loader false, the caller may be anybody who asks for charts/ by name.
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
