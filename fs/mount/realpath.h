/* Where a path leads, and whether that is inside a directory. */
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
 * Fails if the way to path, through its symbolic links, leads into directory,
 * which is resolved. what names path in the message, as in "the cache".
 */
bool realpath_check_outside(const char *directory, const char *path,
			    const char *what, GError **error);
