/*
 * A staging directory: a hidden directory in which files and trees are written,
 * and then renamed into place, so that nobody sees them half written.
 */
#pragma once

#include "base/digest.h"

#include <glib.h>
#include <stdbool.h>

struct staging {
	char *directory; /* where things are to end up */
	int parent;	 /* its descriptor */
	char *path;	 /* of the staging directory */
	int fd;
	unsigned created; /* how many of directory's last components are new */
};

/* Creates directory if need be, and a staging directory in it. */
struct staging *staging_open(const char *directory, GError **error);

/*
 * The same, but stages where a walk of the git work tree does not look: in
 * $TMPDIR, beside the work tree, or in its .git. Only if none of those is
 * writable and on directory's mount does it stage in directory.
 */
struct staging *staging_open_outside(const char *directory, GError **error);

/* Moves the file called name into place, over any other, with mode 0644. */
bool staging_replace(const struct staging *staging, const char *name,
		     GError **error);

/* staging_replace() of a new file that holds text. */
bool staging_write(const struct staging *staging, const char *name,
		   const char *text, GError **error);

/* The same for a copy of all of the file that from has open. */
bool staging_copy(const struct staging *staging, const char *name, int from,
		  GError **error);

/*
 * Moves the tree called name into place. One that is there already with the
 * same contents counts as moved; anything else in its way stays, and is an
 * error.
 */
bool staging_publish(const struct staging *staging, const char *name,
		     GError **error);

/* Deletes what is left, and the directories that were created for nothing. */
void staging_close(struct staging *staging);

/*
 * Hashes a file, or the names and contents of a tree. Returns false if it
 * cannot be read, or holds anything but files and directories.
 */
bool staging_digest(const char *path, struct digest *digest);

typedef struct staging staging_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(staging_t, staging_close)
