/* Making a plan: the worker parses, and its parent reads files for it. */
#pragma once

#include "fetch/client/engine.h"
#include "fetch/protocol/plan.h"

/*
 * Blocks for a few short calls to the worker, never on the network. A missing
 * or invalid manifest gives a plan with a refusal; NULL means that the worker
 * failed.
 */
struct plan *plan_call(struct engine *engine, const struct worktree *tree,
		       const char *directory, enum plan_kind kind,
		       GError **error);

/* Whatever gets arguments to serve_plan(), and returns a full reference. */
struct planner_peer {
	GVariant *(*call)(void *data, GVariant *arguments, GError **error);
	void *data;
	const struct limits *limits;
};

/* plan_call() with any peer, such as one in the same process. */
struct plan *planner_converse(const struct planner_peer *peer,
			      const struct worktree *tree,
			      const char *directory, enum plan_kind kind,
			      GError **error);

/* The worker's side: answers CALL_PLAN. */
GVariant *serve_plan(const struct job *job, GVariant *arguments, int *fd,
		     GError **error);
