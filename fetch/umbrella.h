/* Planning a Helm chart's dependencies. For the worker only. */
#pragma once

#include "fetch/job.h"
#include "fetch/plan.h"
#include "fetch/snapshot.h"

/*
 * Adds the claims and copies of the chart in the plan's directory. An error is
 * the plan's refusal: CHARTFS_ERROR_NOT_FOUND if no manifest is at fault.
 */
bool umbrella_plan(struct plan *plan, struct snapshot *snapshot,
		   const struct job *job, GError **error);
