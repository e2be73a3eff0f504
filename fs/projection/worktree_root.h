/*
 * Opens, in the backing, the work tree that a directory of the mount belongs
 * to. Without a .git that is the whole mount. Paths are relative to the mount.
 */
#pragma once

#include "fetch/client/worktree.h"
#include "fs/fuse/caller.h"
#include "fs/fuse/filesystem.h"

struct worktree_root {
	struct worktree tree;  /* reads as the caller; its fd may be -1 */
	const char *root;      /* the tree's path in the mount */
	const char *directory; /* in the tree; points into the argument */
};

/* Follows no symbolic link. tree.fd is -1 if directory cannot be reached. */
struct worktree_root worktree_root_open(const struct filesystem_options *mount,
					const struct caller *caller,
					const char *directory);
void worktree_root_close(struct worktree_root *top);

/* Whether the backing has anything at path. Follows no link. */
bool worktree_root_has(const struct filesystem_options *mount,
		       const char *path);

/* Whether path, which need not exist, lies in a git work tree. */
bool worktree_root_has_git(const struct filesystem_options *mount,
			   const char *path);

/*
 * Whether a manifest in directory may declare a chart that no tool must pull
 * itself. directory need not exist, and the worker is not asked.
 */
bool worktree_root_may_be_strict(const struct filesystem_options *mount,
				 const struct caller *caller,
				 const char *directory);

typedef struct worktree_root worktree_root_t;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(worktree_root_t, worktree_root_close)
