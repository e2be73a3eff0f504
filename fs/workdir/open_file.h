/* The files that callers have open, and how they outlast a crash. */
#pragma once

#include "fs/workdir/workdir.h"

#include <fcntl.h>

/*
 * The kernel handles the other flags. O_APPEND goes with each write, since a
 * page that was mapped has to be written in place.
 */
#define PASSED_FLAGS (O_ACCMODE | O_SYNC | O_DSYNC | O_NOATIME)

struct open_file {
	struct node *node;
	int fd; /* -1 for a projection */
	bool writable;
	bool is_direct;		/* the kernel leaves set-id bits to us */
	atomic_bool is_watched; /* its first read or write is to be noted */
	struct content content; /* of a projection, other than a .gitignore */
};

/* Each sets file->fh. This takes fd, which st describes. */
void open_file_add(struct workdir *workdir, struct node *node, int fd,
		   const struct stat *st, bool is_watched,
		   struct fuse_file_info *file);

/* Takes content. */
void open_file_add_projected(struct workdir *workdir, struct node *node,
			     struct content content,
			     struct fuse_file_info *file);

void open_file_close(struct workdir *workdir, uint64_t handle);

/* For handles_new(). */
void open_file_free(void *data);

/*
 * After a crash, files are opened again by name. Call this before a node, which
 * may be NULL, loses a name or a permission: the supervisor then holds its open
 * files instead.
 */
void open_files_keep(struct workdir *workdir, const struct node *node);

/* Opens the files of earlier processes. See slots_restore(). */
void open_files_restore(struct workdir *workdir);
