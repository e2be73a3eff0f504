/*
 * Decides what the mount shows beyond the backing. The request handlers report
 * what callers do, and ask here when a name is not real.
 *
 * Every function is safe from any thread. They may block briefly while the
 * worker reads a manifest, and never for the network.
 */
#pragma once

#include "fs/fuse/dirents.h"
#include "fs/fuse/filesystem.h"
#include "fs/fuse/timer.h"
#include "fs/inode/backing.h"

struct projection;

/* The arguments must outlast the projection. */
struct projection *projection_new(const struct filesystem_options *mount,
				  struct backing *backing,
				  struct parking *parking);
void projection_free(struct projection *self);

/* Forgets what has expired. For the timer thread. */
void projection_sweep(struct projection *self);

/* Some file has been changed through the mount. */
void projection_note_change(struct projection *self);

/*
 * Whether each lookup of this name must go to projection_note_lookup(). st
 * is NULL for a name that does not exist.
 */
bool projection_watches(const char *name, const struct stat *st);
void projection_note_lookup(struct projection *self, fuse_req_t req,
			    struct node *parent, const char *name);

/* A real file is being opened for reading, or has been created. */
void projection_note_open(struct projection *self, fuse_req_t req,
			  struct node *node);
void projection_note_creation(struct projection *self, struct node *parent,
			      const char *name);

/* A directory, real or not, or a projected archive, has been deleted. */
void projection_note_rmdir(struct projection *self, fuse_req_t req,
			   struct node *parent, const char *name);
void projection_note_unlink(struct projection *self, struct node *parent,
			    const char *name);

/* Whether the kernel may remember that name does not exist. */
bool projection_rules_out(struct projection *self, struct node *parent,
			  const char *name);

/*
 * What to show for a name that is not real, or NULL with errno set. Clears
 * *final if that is provisional: the kernel must then ask for the node's
 * attributes, which projection_finish_lookup() answers.
 */
struct projected_file *projection_lookup(struct projection *self,
					 fuse_req_t req, struct node *parent,
					 const char *name, bool *final);

/* Answers req; failure is an errno or 0. May run on any thread. */
typedef void lookup_callback(fuse_req_t req, struct node *node, int failure);

/* Calls done once it is known whether a projected node exists. May park. */
void projection_finish_lookup(struct projection *self, struct timer *timer,
			      fuse_req_t req, struct node *node,
			      lookup_callback *done);

/*
 * Answers req, and takes entries: all those of a projected directory, or those
 * to add to a real one, where NULL means none. May run on any thread.
 */
typedef void list_callback(fuse_req_t req, struct node *node,
			   struct dirents *entries);

/* For a directory that is being opened with these flags. May park. */
void projection_list(struct projection *self, fuse_req_t req, struct node *node,
		     int flags, list_callback *done);

/* Whether rmdir() of a projected directory should succeed. */
bool projection_is_empty(struct projection *self, fuse_req_t req,
			 struct node *node);
