/*
 * A directory for a command's temporary files. It lies among the cache's own,
 * where the next trim deletes it if the process is killed. TMPDIR may lie on a
 * mount, and is only for a user who cannot write the cache.
 */
#pragma once

#include <glib.h>

struct scratch {
	char *path; /* absolute, without links */
	int lease;
};

struct scratch *scratch_new(const char *cache, GError **error);

/* Deletes the directory. */
void scratch_free(struct scratch *scratch);

typedef struct scratch scratch_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(scratch_t, scratch_free)
