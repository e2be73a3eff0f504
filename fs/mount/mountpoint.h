/* Mounts and unmounts chartfs. Paths are absolute, with no symbolic link. */
#pragma once

#include "fs/mount/options.h"

#include <sys/types.h>

/* The source that the mount table shows for each kind of mount. */
#define SOURCE_WORKDIR "chartfs"
#define SOURCE_CATALOG "chartfs-catalog"

/*
 * Locks path against other "chartfs mount" commands until the result, which may
 * be -1, is closed. It gives up after a wait, since any user can hold the lock.
 */
int mountpoint_lock(const char *path);

/*
 * Unmounts what dead servers left on path. If a live chartfs is mounted there,
 * sets *live_source to its source, which the caller frees.
 */
bool mountpoint_clear(const char *path, char **live_source, GError **error);

/* Opens a directory, which it creates if it is missing; or returns -1. */
int mountpoint_open(const char *path, GError **error);

/*
 * Mounts, through fusermount3 if need be, and returns the connection or -1.
 * Any access to path then blocks until a server reads from it.
 */
int mountpoint_attach(const char *path, const char *source,
		      const struct mount_options *options, GError **error);

/*
 * mountpoint_attach() in place of a dead chartfs mount, with no moment in which
 * writers could reach the bare directory. Needs privilege, and Linux 6.5 to
 * close that gap altogether.
 */
int mountpoint_replace(const char *path, const char *source,
		       const struct mount_options *options, GError **error);

/* Whether the chartfs mount on path, if there is one, has lost its server. */
bool mountpoint_is_dead(const char *path);

/* The device number of the chartfs mount on path, or 0 if there is none. */
dev_t mountpoint_device(const char *path);

/*
 * Fails if the mount is in use, unless lazy: then its users keep it, and
 * nobody else finds it.
 */
bool mountpoint_detach(const char *path, bool lazy, GError **error);

/*
 * Ends the connection of the chartfs mount on path, which stays there, dead, if
 * it is in use. Every call that waits on it fails. Never waits for its server.
 */
bool mountpoint_abort(const char *path, GError **error);

/*
 * Marks the directory that is about to be covered as served, until fd is
 * closed in every process.
 */
void mountpoint_mark(int fd);

/* After unmounting, waits a few seconds at most for that mark to go. */
void mountpoint_await_release(const char *path);
