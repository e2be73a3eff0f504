/*
 * Runs "chartfs mount" as a child of the driver, and passes on what it logs.
 * A child is its pid, and 0 stands for none.
 */
#pragma once

#include "cli/csi/settings.h"

/*
 * Returns once the mount is usable, or else 0 with the mount's own reason.
 * label is put before each line of its log.
 */
pid_t mount_process_start(const struct driver_settings *settings,
			  const char *const *flags, const char *label,
			  GError **error);

/* Sets *child to 0, and returns true, if it has just ended. Never waits. */
bool mount_process_reap(pid_t *child, int *status);

/* Gives it until a time of g_get_monotonic_time() to end, and then kills it. */
void mount_process_end(pid_t *child, int64_t deadline);
