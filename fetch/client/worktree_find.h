/*
 * Finds the work tree that a directory belongs to. Its root is the nearest
 * directory, at or above that one, that contains a .git.
 */
#pragma once

#include "fetch/client/worktree.h"

/*
 * Replaces tree's fd and allocated path with those of the work tree around
 * directory, if that lies further down. directory is relative to tree, and no
 * symbolic link in it is followed; tree->fd becomes -1 if it cannot be reached.
 * Returns the end of directory that lies below the new root.
 */
const char *worktree_find_below(struct worktree *tree, const char *directory);

/*
 * For commands, on their main thread. Without a .git, the root is that of the
 * chartfs mount, or else "/". Sets *relative to directory's path in the tree.
 */
struct worktree *worktree_find(const char *directory, char **relative,
			       GError **error);

void worktree_free(struct worktree *tree);
