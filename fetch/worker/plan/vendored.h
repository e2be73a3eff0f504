/* The real charts in a Helm chart's charts/. For the worker only. */
#pragma once

#include "fetch/protocol/plan.h"
#include "fetch/worker/common/job.h"
#include "fetch/worker/plan/local_chart.h"

/*
 * Adds them to a plan that has its claims. Fails if charts/ is no place for
 * archives, or holds what Helm cannot load.
 */
bool vendored_read(struct plan *plan, const struct local_chart *local,
		   const struct job *job, GError **error);

/*
 * Sets CHARTFS_ERROR_NOT_FOUND unless adding archives to the copies can give
 * what "helm dependency build" would leave, and some archive is missing.
 */
bool vendored_check(const struct plan *plan, GError **error);
