/* The charts elsewhere in a work tree that Helm loads as part of one chart. */
#pragma once

#include "fetch/protocol/plan.h"
#include "fs/projection/worktree_root.h"

/*
 * The directories, as paths of the mount without links, that the charts/ of
 * top's directory links to, and that plan names by file://. plan may be NULL.
 */
GPtrArray *local_subcharts_find(const struct worktree_root *top,
				const struct plan *plan);
