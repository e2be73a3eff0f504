/* Fills a snapshot from a work tree, and tells when the tree has changed. */
#pragma once

#include "fetch/client/worktree.h"
#include "fetch/protocol/snapshot.h"

/* Runs one query. Any failure becomes its result. */
void snapshot_take(struct snapshot *snapshot, const struct worktree *tree,
		   enum file_query query, const char *path);

/* Runs the worker's queries. Returns false if none was new. */
bool snapshot_take_all(struct snapshot *snapshot, const struct worktree *tree,
		       GVariant *queries);

/* Whether every result would still be the same. Safe from any thread. */
bool snapshot_is_current(struct snapshot *snapshot,
			 const struct worktree *tree);
