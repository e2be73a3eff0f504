/*
 * Opens the real files of a work tree, without following a path out of it.
 * Paths are relative to its root, which is "".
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
	bool is_isolated; /* no path outside that mount is followed */
	/* The user to read as; see fsuid_read_as(). */
	uid_t uid;
	gid_t gid;
	/*
	 * NULL in a mount, which reads the files beneath itself. A command has
	 * to pass over projections, and keeps here the set of paths that it has
	 * found to be real directories, to save listing their parents again.
	 */
	GHashTable *real_directories;
};

/* Opens the git directory (O_PATH), following a .git file; or returns -1. */
int worktree_open_git_dir(const struct worktree *tree);

/* Opens (O_PATH) the git config file, which linked work trees share; or -1. */
int worktree_open_git_config(const struct worktree *tree);

/* The text of git's HEAD file, or NULL. Argo CD leaves a commit id there. */
char *worktree_read_head(const struct worktree *tree);

/*
 * Opens path (O_PATH), following symbolic links as long as they stay in the
 * tree. Returns -1 with errno set: to EXDEV if the path leaves the tree. Sets
 * *resolved on success, and on ENOENT to where the file would be.
 */
int worktree_open(const struct worktree *tree, const char *path,
		  char **resolved);
