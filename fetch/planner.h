/* Making a plan: the worker parses, and its parent reads files for it. */
#pragma once

#include "fetch/engine.h"
#include "fetch/plan.h"

/*
 * Blocks for a few short calls to the worker, never on the network. A missing
 * or invalid manifest gives a plan with a refusal; NULL means that the worker
 * failed.
 */
struct plan *planner_plan(struct engine *engine, const struct worktree *tree,
			  const char *directory, enum plan_kind kind,
			  GError **error);

/* The worker's side: answers CALL_PLAN. */
GVariant *planner_serve(const struct job *job, GVariant *arguments, int *fd,
			GError **error);
