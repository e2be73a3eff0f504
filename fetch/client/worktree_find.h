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
 * For commands, on their main thread. The tree is the same on a mount as
 * beneath it; without a .git, its root is "/". Sets *relative, unless that is
 * NULL, to directory's path in the tree.
 */
struct worktree *worktree_find(const char *directory, char **relative,
			       GError **error);

void worktree_free(struct worktree *tree);

/* Like realpath(), but a projection does not exist. Also for commands. */
char *worktree_realpath(const char *path);

typedef struct worktree worktree_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(worktree_t, worktree_free)
