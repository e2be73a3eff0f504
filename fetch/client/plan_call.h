/* Has the worker make a plan, and reads the files that it asks for. */
#pragma once

#include "fetch/client/engine.h"
#include "fetch/client/worktree.h"
#include "fetch/protocol/plan.h"

/*
 * Blocks for a few short calls to the worker, never on the network. A missing
 * or invalid manifest gives a plan with a refusal; NULL means that the worker
 * failed.
 *
 * A command passes NULL for repositories, and "@name" is then its user's. A
 * mount passes its caller's: name, URL, name, URL and so on. project, which may
 * be NULL, goes into each request, and its Secrets may name repositories too.
 */
struct plan *plan_call(struct engine *engine, const struct worktree *tree,
		       const char *directory, enum plan_kind kind,
		       char **repositories, const char *project,
		       GError **error);

/*
 * plan_call() for a command, and a kind that is planned from a list. Both lists
 * end with NULL; see struct plan.
 */
struct plan *plan_call_files(struct engine *engine, const struct worktree *tree,
			     enum plan_kind kind, char *const *files,
			     char *const *sources, const char *project,
			     GError **error);

/*
 * Whether every file that the plan was made from is still the same. Cheap
 * enough for each lookup: mostly a stat per file, and no parsing.
 */
bool plan_is_current(const struct plan *plan, const struct worktree *tree);
