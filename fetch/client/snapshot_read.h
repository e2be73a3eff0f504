/* Fills a snapshot from a work tree, and tells when the tree has changed. */
#pragma once

#include "fetch/client/worktree.h"
#include "fetch/protocol/snapshot.h"

/* Looks one answer up. What goes wrong becomes the answer. */
void snapshot_take(struct snapshot *snapshot, const struct worktree *tree,
		   enum file_query query, const char *path);

/* Answers the worker's questions. False if there was no new one. */
bool snapshot_take_all(struct snapshot *snapshot, const struct worktree *tree,
		       GVariant *queries);

/* Whether every answer would still be the same. Safe from any thread. */
bool snapshot_is_current(struct snapshot *snapshot,
			 const struct worktree *tree);
