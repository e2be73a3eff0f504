/* Lists this process's mounts, without sending a request to any of them. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <sys/types.h>

struct mount_entry {
	int id;
	int parent_id;
	dev_t device;
	char *path;
	char *type; /* such as "fuse.chartfs" */
	char *source;
	uid_t owner;	/* the user who made a FUSE mount; else 0 */
	bool is_shared; /* mounts below it reach other namespaces */
};

/* An array of struct mount_entry *, which it frees, oldest first. */
GPtrArray *mountinfo_read(GError **error);

/*
 * The topmost mount that path lies on, or NULL. path is absolute and has no
 * symbolic link. table may be NULL.
 */
const struct mount_entry *mountinfo_containing(const GPtrArray *table,
					       const char *path);

/* That mount, if it is chartfs's and path is its root; else NULL. */
const struct mount_entry *mountinfo_chartfs_at(const GPtrArray *table,
					       const char *path);

bool mount_entry_is_chartfs(const struct mount_entry *entry);
