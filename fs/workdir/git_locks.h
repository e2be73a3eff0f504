/*
 * Removes the lock files that git leaves when it loses its mount. git cannot
 * remove them then, and every later git command in the repository would fail.
 *
 * Each connection keeps a list of the locks that were created through it, in
 * the cache's mounts/ directory. A lock is removed only if it is the very file
 * that a lost connection's list names, lies in a git directory, and its creator
 * is not seen to be running. Nothing here fails: without a list, the locks
 * merely stay.
 */
#pragma once

#include "fs/fuse/filesystem.h"
#include "fs/workdir/lock_list.h"

struct git_locks;

/*
 * First removes the locks of the backing's lost connections. Borrows options.
 * Any thread may use the result.
 */
struct git_locks *git_locks_new(const struct filesystem_options *options);
void git_locks_free(struct git_locks *locks);

/* Removes those that were still held then, and no longer are. */
void git_locks_sweep(struct git_locks *locks);

/* Whether that might remove a file of this name, unknown to the kernel. */
bool git_locks_may_remove(const struct git_locks *locks, const char *name);

/* Lists a lock that holder is about to create. The result borrows path. */
struct lock_record git_locks_announce(struct git_locks *locks, const char *path,
				      pid_t holder);

/* Must follow, with the new file, or -1 if none was made. Preserves errno. */
void git_locks_confirm(struct git_locks *locks, struct lock_record *record,
		       int fd);

/*
 * Deletes a connection's list, once no process serves it. If the connection
 * was cut while it was in use, removes its locks first, and leaves any that are
 * still held to the next mount.
 */
void git_locks_finish(const struct filesystem_options *options, bool was_cut);
