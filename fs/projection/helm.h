/*
 * The projection for Helm: archives in a chart's charts/, listed only to one
 * who goes through the steps of Helm's loader, in the order of the functions
 * here. chart is the path of a chart's directory, relative to the mount.
 *
 * Every function is safe from any thread. Only packed_list_chart() blocks, as
 * the functions of sites.h do.
 */
#pragma once

#include "fs/inode/chart_slot.h"
#include "fs/projection/plan_table.h"

#define CHARTS_NAME "charts"

struct packed;

/* The arguments must outlast the result. */
struct packed *packed_new(const struct filesystem_options *mount,
			  struct sites *sites, struct bindings *bindings);
void packed_free(struct packed *packed);

/* The caller has looked for .helmignore; or has now created it after all. */
void packed_probe(struct packed *packed, const struct caller *caller,
		  const char *chart);
void packed_cancel_probe(struct packed *packed, const char *chart);

/* It lists the chart as Helm does. Returns whether to show it a charts/. */
bool packed_list_chart(struct packed *packed, const struct caller *caller,
		       const char *chart);

/* It opens Chart.yaml, which starts the fetch. */
void packed_load(struct packed *packed, const struct caller *caller,
		 const char *chart);

/* It lists charts/. Returns the binding to wait for, or NULL. */
struct binding *packed_loading(struct packed *packed,
			       const struct caller *caller, const char *chart);

/*
 * The binding whose archives belong in a listing of charts/ now, or NULL. With
 * loader false, the caller may be anybody who asks for charts/ by name.
 */
struct binding *packed_listed(struct packed *packed,
			      const struct caller *caller, const char *chart,
			      bool loader);

/* The bindings (struct binding *) to find a name in, the best first. */
GPtrArray *packed_bindings(struct packed *packed, const struct caller *caller,
			   const char *chart, const char *name);

/* An archive has been deleted, or with name NULL the whole charts/. */
void packed_remove(struct packed *packed, const char *chart, const char *name);

/* Forgets what has run out. */
void packed_sweep(struct packed *packed);
