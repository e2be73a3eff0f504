/* Finding the work tree that a directory belongs to. */
#pragma once

#include "fetch/client/worktree.h"

/*
 * The git work tree around directory; else the mount, or else the whole
 * filesystem. Sets *relative to the path of directory in it.
 */
struct worktree *worktree_find(const char *directory, char **relative,
			       GError **error);

void worktree_free(struct worktree *tree);
