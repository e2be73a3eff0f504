/*
 * A hidden directory in which files and trees are put together, so that they
 * can be renamed into the directory above it whole.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>

struct stage {
	char *directory; /* where things are to end up */
	char *path;
	int fd;
	unsigned created; /* how many of directory's last components are new */
};

/*
 * Creates directory if need be, and clears away the stages that killed
 * processes left there long ago.
 */
struct stage *stage_open(const char *directory, GError **error);

/* Moves the file called name up, over any other, with mode 0644. */
bool stage_replace(const struct stage *stage, const char *name, GError **error);

/*
 * Moves every tree that is not empty up. One that is there already with the
 * same contents counts as moved; anything else in its way is left alone, and
 * is an error.
 */
bool stage_publish_trees(const struct stage *stage, GError **error);

/* Deletes what is left, and the directories that were created for nothing. */
void stage_close(struct stage *stage);

typedef struct stage stage_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(stage_t, stage_close)
