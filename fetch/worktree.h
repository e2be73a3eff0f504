/*
 * Reading a work tree's real files on behalf of the worker, confined to that
 * tree. Paths are relative to its root, which is "".
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <sys/types.h>

/* Plain data, owned by the caller. */
struct worktree {
	int fd;		  /* the root: a git work tree, or else the mount */
	const char *path; /* the root's absolute path, as users spell it */
	/*
	 * The mount that covers the tree, or NULL. Absolute paths below it,
	 * such as a linked work tree's git directory, are opened through
	 * backing_fd: a mount must not call itself.
	 */
	const char *mount_path;
	int backing_fd;
	/* If not 0, only what this user could read is read. */
	uid_t uid;
	gid_t gid;
};

/* Opens the git directory (O_PATH), following a .git file; or returns -1. */
int worktree_open_git_dir(const struct worktree *tree);
