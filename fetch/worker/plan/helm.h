/* The part of planning a Helm chart that other code in the worker needs too. */
#pragma once

#include "fetch/worker/common/job.h"
#include "fetch/worker/formats/chart_yaml.h"

/*
 * Replaces each "@name" and "alias:name" by its URL, as Helm does first of all.
 * Sets *any, unless that is NULL, if there is one.
 */
bool plan_helm_resolve_names(const struct job *job, struct chart_yaml *chart,
			     bool *any, GError **error);
