/* Planning what kustomize inflates. For the worker only. */
#pragma once

#include "fetch/protocol/plan.h"
#include "fetch/protocol/snapshot.h"

/*
 * Adds the claims and bases of the kustomization in the plan's directory. The
 * bases are not yet resolved, and may name files. An error is the plan's
 * refusal: CHARTFS_ERROR_NOT_FOUND if there is no kustomization.
 */
bool plan_kustomize(struct plan *plan, struct snapshot *snapshot,
		    const struct limits *limits, GError **error);
