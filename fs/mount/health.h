/* Checks whether a mount answers, without ever hanging on it. */
#pragma once

#include <glib.h>
#include <stdbool.h>

/*
 * Sends requests to the mount that no kernel cache can answer, and blocks for
 * three seconds at most. Fails with CHARTFS_ERROR_TIMEOUT if they are not
 * answered, _NOT_FOUND if path is no FUSE mount, _UNAVAILABLE if its server
 * is gone, and _DENIED if it is somebody else's. Safe from any thread.
 */
bool health_check(const char *path, GError **error);
