/*
 * Tells real files from projections, for commands that may run on a mount.
 *
 * A mount may answer the lookup of a projected name, and start a fetch to do
 * so. But a real directory that is opened with O_DIRECTORY never lists one, so
 * a path is real exactly if each directory on it lists the next name.
 *
 * For the main thread only. Each directory given here must itself be real.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* Whether the file that fd refers to is on a chartfs mount. */
bool real_files_on_mount(int fd);

/*
 * Maps each real name in directory to its d_type. Returns NULL if the caller
 * is to trust a lookup instead: off a mount, or without the right to list.
 */
GHashTable *real_files_list(int directory);

/* Whether a real file is at path below directory. A final link counts. */
bool real_files_exist(const char *directory, const char *path);
