/*
 * The projection for kustomize: unpacked charts that are found by name, and
 * listed in no real directory. Paths are relative to the mount. Functions may
 * block briefly, as those of plan_table.h do.
 */
#pragma once

#include "fs/fuse/dirents.h"
#include "fs/inode/chart_slot.h"
#include "fs/projection/blind_builds.h"
#include "fs/projection/plan_table.h"
#include "fs/projection/pulls.h"
#include "fs/projection/renders.h"

/* Borrowed from the projection. */
struct kustomize_projection {
	const struct filesystem_options *mount;
	struct plan_table *plans;
	struct slots *slots;
	struct blind_builds *blind;
	struct pulls *pulls;
	struct renders *renders;
};

/* The slot of the chart that belongs at path, or NULL. */
struct slot *kustomize_projection_chart(const struct kustomize_projection *self,
					const struct caller *caller,
					const char *path);

/* Whether path is on the way to a chart. */
bool kustomize_projection_leads_on(const struct kustomize_projection *self,
				   const struct caller *caller,
				   const char *path);

/*
 * A build has been told that path does not exist, and so may pull any chart at
 * or below it.
 */
void kustomize_projection_note_missing(const struct kustomize_projection *self,
				       const struct caller *caller,
				       const char *path);

/*
 * Adds the names in path that lead to charts already served, and keeps those as
 * they are. node is the number of path's node.
 */
void kustomize_projection_list(const struct kustomize_projection *self,
			       const struct caller *caller, const char *path,
			       uint64_t node, struct dirents *out);

/* Starts to fetch the other charts of the build that wants the one at path. */
void kustomize_projection_prefetch(const struct kustomize_projection *self,
				   const struct caller *caller,
				   const char *path);

/*
 * A blind caller has read the kustomization in directory, to build it.
 * starter is for blind_builds_start().
 */
void kustomize_projection_start_build(const struct kustomize_projection *self,
				      const struct caller *caller,
				      const char *directory, uint64_t starter);
