/*
 * The projection for kustomize: unpacked charts that are found by name, and
 * listed in no real directory. Paths are relative to the mount. Functions may
 * block briefly, as those of sites.h do.
 */
#pragma once

#include "fs/fuse/dirents.h"
#include "fs/inode/chart_slot.h"
#include "fs/projection/plan_table.h"

/* Borrowed from the projection. */
struct unpacked {
	const struct filesystem_options *mount;
	struct sites *sites;
	struct bindings *bindings;
};

/* The binding of the chart that belongs at path, or NULL. */
struct binding *unpacked_chart(const struct unpacked *self,
			       const struct caller *caller, const char *path);

/* Whether path is on the way to a chart. */
bool unpacked_leads_on(const struct unpacked *self, const struct caller *caller,
		       const char *path);

/*
 * Adds the names in path that lead to charts already served, and leases those.
 * node is the number of path's node.
 */
void unpacked_list(const struct unpacked *self, const struct caller *caller,
		   const char *path, uint64_t node, struct dirents *out);

/* Starts to fetch the other charts of the build that wants the one at path. */
void unpacked_prefetch(const struct unpacked *self, const struct caller *caller,
		       const char *path);
