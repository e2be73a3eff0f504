/* The functions that make a plan from manifests, one for each kind. */
#pragma once

#include "fetch/protocol/plan.h"
#include "fetch/protocol/snapshot.h"
#include "fetch/worker/common/job.h"

/*
 * Fills in the empty plan of a directory or of a list of files. The result
 * counts only if the snapshot is complete afterwards. An error becomes the
 * plan's refusal; it is CHARTFS_ERROR_NOT_FOUND if no manifest is at fault.
 */
typedef bool planner(struct plan *plan, struct snapshot *snapshot,
		     const struct job *job, GError **error);

#define KIND_PLANNER(constant, function, ...) planner function;
MANIFEST_KINDS(KIND_PLANNER)
