/* Which chartfs.lock holds for a directory. */
#pragma once

#include <stdbool.h>

#define LOCKFILE_NAME "chartfs.lock"

typedef bool lockfile_probe(const char *path, void *data);

/*
 * The path of the lock for a directory of a tree, or NULL if there is none. In
 * a git work tree it lies at the root. Elsewhere it is the nearest at or above
 * the directory, so that a copy without .git is still locked.
 */
char *lockfile_path_in_tree(const char *directory, bool is_git,
			    lockfile_probe *exists, void *data);

/*
 * The same for a command. directory need not exist, and the result is absolute.
 * Sets *git_root, unless that is NULL, to the work tree's root or to NULL.
 */
char *lockfile_path(const char *directory, char **git_root);
