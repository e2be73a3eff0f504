/* What "chartfs run" covers with its mount, and what it leaves out. */
#pragma once

/*
 * The directory to mount for a command that starts in here: the git work tree,
 * or its outermost superproject, or the directory of the nearest chartfs.lock,
 * or else here itself.
 */
char *run_scope_find(const char *here);

/*
 * Warns of each of a command's arguments that names a directory or a manifest
 * on no chartfs mount. Call it once here, the working directory, is on one.
 */
void run_scope_warn(const char *here, char *const *arguments);
