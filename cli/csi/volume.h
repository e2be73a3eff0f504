/*
 * One published volume: its files, and the process that serves its mount. Use a
 * volume from one thread at a time. A driver that starts later finds it here:
 *
 *	STATE/volumes/KEY/volume.json	whose it is
 *	STATE/volumes/KEY/secret/	see secret.h
 *	STATE/volumes/KEY/DIGEST.conf	the mount's config
 *	CACHE/volumes/KEY/		the pod's files
 */
#pragma once

#include "cli/csi/secret.h"
#include "cli/csi/settings.h"

/* What kubelet has said about a volume. */
struct volume_owner {
	const char *id;
	const char *namespace;
	const char *pod;
};

struct volume {
	/* These never change, so any thread may read them. */
	const struct driver_settings *settings;
	char *key; /* see target.h */
	char *id;
	char *namespace;
	char *pod;
	char *label; /* "NAMESPACE/POD" */
	char *mount_point;

	_Atomic bool is_served; /* by a child of this driver */
	pid_t supervisor;	/* that child, or 0 */
	int64_t next_start;	/* these are by g_get_monotonic_time() */
	int64_t next_check;
	int64_t last_answer;
};

struct volume *volume_new(const struct driver_settings *settings,
			  const char *key, const struct volume_owner *owner);

/* Sets CHARTFS_ERROR_NOT_FOUND if the volume is not published. */
struct volume *volume_load(const struct driver_settings *settings,
			   const char *key, GError **error);

/* Leaves its files and its process alone. */
void volume_free(struct volume *volume);

/* The keys of all volumes that have any file, as a set. */
GHashTable *volume_list_keys(const struct driver_settings *settings);

/* Writes its files, or brings them up to date. */
bool volume_store(const struct volume *volume, const struct secret *secret,
		  GError **error);

/*
 * Unless a child serves it, takes over its live mount or makes a new one.
 * Blocks until that is usable.
 */
bool volume_serve(struct volume *volume, GError **error);

/* Notes whether the child has ended, and says whether to volume_repair(). */
bool volume_needs_repair(struct volume *volume);

/* Checks the mount, and replaces one that is gone or hangs. Logs failures. */
void volume_repair(struct volume *volume);

/* Has the child unmount. The first asks, and the second waits for it. */
void volume_ask_to_stop(const struct volume *volume);
void volume_await_stop(struct volume *volume, int64_t deadline);

/* Removes whatever files a volume has, once nothing serves it. */
void volume_remove_files(const struct driver_settings *settings,
			 const char *key);
