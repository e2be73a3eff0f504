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
	/* fd is on a mount, whose projections must not pass for real files. */
	bool shows_projections;
};

/* Opens the git directory (O_PATH), following a .git file; or returns -1. */
int worktree_open_git_dir(const struct worktree *tree);

/* Opens (O_PATH) the git config file, which linked work trees share; or -1. */
int worktree_open_git_config(const struct worktree *tree);

/*
 * Opens path (O_PATH), following symbolic links as long as they stay in the
 * tree. Returns -1 with errno set: to EXDEV if the way leaves the tree. Sets
 * *resolved on success, and on ENOENT to where the file would be.
 */
int worktree_open(const struct worktree *tree, const char *path,
		  char **resolved);

/* Whether an inode number, as stat or readdir gave it, is a projection's. */
bool worktree_is_projected(const struct worktree *tree, ino_t inode);

/* The credentials that a thread had before worktree_visit(). */
struct visit {
	bool switched;
	bool refused; /* the user's could not be taken on: read nothing */
	uid_t uid;
	gid_t gid;
	gid_t *groups;
	int group_count;
};

/* Gives the calling thread the file access of the tree's user, until left. */
struct visit worktree_visit(const struct worktree *tree);
void worktree_leave(struct visit *visit);

typedef struct visit visit_t;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(visit_t, worktree_leave)
