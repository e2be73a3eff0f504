/* Planning a Helm chart's dependencies. For the worker only. */
#pragma once

#include "fetch/protocol/plan.h"
#include "fetch/protocol/snapshot.h"
#include "fetch/worker/common/job.h"
#include "fetch/worker/formats/chart_yaml.h"

/*
 * Adds the claims and copies of the chart in the plan's directory. An error is
 * the plan's refusal: CHARTFS_ERROR_NOT_FOUND if no manifest is at fault.
 */
bool plan_helm(struct plan *plan, struct snapshot *snapshot,
	       const struct job *job, GError **error);

/*
 * Replaces each "@name" and "alias:name" by its URL, as Helm does first of all.
 * Sets *any, unless that is NULL, if there is one.
 */
bool plan_helm_resolve_names(const struct job *job, struct chart_yaml *chart,
			     bool *any, GError **error);
