/*
 * The work tree that a directory of the mount belongs to: the nearest
 * directory above it with a .git, or else the whole mount. Paths are relative
 * to the mount, whose root is "".
 */
#pragma once

#include "fetch/client/worktree.h"
#include "fs/fuse/caller.h"
#include "fs/fuse/filesystem.h"

struct territory {
	struct worktree tree; /* reads as the caller; its fd may be -1 */
	char *root;	      /* of the tree */
	const char
		*directory; /* in the tree; part of the path that was given */
};

/* Follows no symbolic link. tree.fd is -1 if directory cannot be reached. */
struct territory territory_open(const struct filesystem_options *mount,
				const struct caller *caller,
				const char *directory);
void territory_close(struct territory *territory);

/* Whether the backing has anything at path. Follows no link. */
bool territory_has(const struct filesystem_options *mount, const char *path);

/* Microseconds since git took the tree's index.lock, or -1 if it has not. */
int64_t territory_lock_age(const struct territory *territory);

typedef struct territory territory_t;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(territory_t, territory_close)
