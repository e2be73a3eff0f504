/*
 * The directory in which kubelet wants a volume. It gets a read-only tmpfs, and
 * chartfs is mounted one level below. So a new mount reaches a running
 * container, and the pod can neither write under it nor move its mount point.
 *
 * A volume's key is "UID_NAME": its pod's UID, and its name in that pod.
 */
#pragma once

#include "cli/csi/settings.h"

/* Fails unless path is where kubelet puts a pod's CSI volume. */
char *target_parse(const struct driver_settings *settings, const char *path,
		   GError **error);

bool target_is_key(const char *text);
bool target_belongs_to(const char *key, const char *pod_uid);

/* The volume's name, as a part of key. */
const char *target_name(const char *key);

/* The path on which chartfs is mounted. */
char *target_mount_point(const struct driver_settings *settings,
			 const char *key);

/* Whether kubelet has removed its directory for the volume. */
bool target_is_abandoned(const struct driver_settings *settings,
			 const char *key);

/* Neither of these ever waits for a mount, and both may be repeated. */
bool target_prepare(const struct driver_settings *settings, const char *key,
		    GError **error);
bool target_remove(const struct driver_settings *settings, const char *key,
		   GError **error);
