/* Resolves symbolic links in paths that may be missing or on a dead mount. */
#pragma once

#include <glib.h>
#include <stdbool.h>

/*
 * path made absolute, with no symbolic link. Unlike realpath(), accepts what
 * does not exist yet, and sends no request to a mount that path ends at, which
 * may be dead.
 */
char *realpath_resolve(const char *path, GError **error);

/*
 * Fails if resolving path passes through mount_path, which is resolved.
 * what names path in the message, as in "the cache".
 */
bool realpath_check_outside(const char *mount_path, const char *path,
			    const char *what, GError **error);
