/*
 * Decides what the mount shows beyond the backing. The request handlers report
 * what callers do (notes.c), and ask here about names that are not real
 * (lookup.c) and about listings (readdir.c).
 *
 * Identifying a caller costs time, so each question has a cheap test that says
 * whether the answer can depend on who asks.
 *
 * Every function is safe from any thread. They may block briefly while the
 * worker reads a manifest, and never for the network.
 */
#pragma once

#include "fs/fuse/caller.h"
#include "fs/fuse/dirents.h"
#include "fs/fuse/filesystem.h"
#include "fs/inode/backing.h"

struct projection;

/* The arguments must outlast the projection. */
struct projection *projection_new(const struct filesystem_options *mount,
				  struct backing *backing, struct slots *slots,
				  struct callers *callers);
void projection_free(struct projection *self);

/* Restores what earlier processes have noted. See slots_restore(). */
void projection_restore(struct projection *self);

/* Forgets what has expired. For the timer thread. */
void projection_sweep(struct projection *self);

/*
 * Gives a helm with --dependency-update the view of any other helm, if node
 * lies where it must not pull charts itself. It then finds no dependency
 * missing.
 */
void projection_adjust_view(struct projection *self, struct caller *caller,
			    struct node *node);

/* Some file has been changed through the mount. */
void projection_note_change(struct projection *self);

/*
 * Whether each lookup of a name must be noted, and so must not be cached. st is
 * NULL for a name that does not exist.
 */
bool projection_watches_lookup(const char *name, const struct stat *st);
void projection_note_lookup(struct projection *self,
			    const struct caller *caller, struct node *parent,
			    const char *name);

/* False for a real name whose lookups are watched, or may come to be. */
bool projection_may_cache_name(const char *name, const struct stat *st);

/*
 * Whether it must be noted when a real file of this name is opened for reading,
 * and when a program that may be helm or kustomize then reads it. reader is a
 * number for that process, and not 0.
 */
bool projection_watches_file(const char *name);
void projection_note_open(struct projection *self, const struct caller *caller,
			  struct node *parent, const char *name);
void projection_note_read(struct projection *self, const struct caller *caller,
			  struct node *parent, const char *name,
			  uint64_t reader);

/*
 * False if that read has to fail: it starts a build whose charts are unknown,
 * and which must not pull them itself.
 */
bool projection_may_read(struct projection *self, const struct caller *caller,
			 struct node *parent, const char *name);

/*
 * Whether it must be noted when a blind caller overwrites a file of this name,
 * as "kustomize edit" does. writer is the number that it had as a reader.
 */
bool projection_watches_write(const char *name);
void projection_note_write(struct projection *self, struct node *parent,
			   uint64_t writer);

/* Any file is being opened for reading. A blind mount follows builds by it. */
void projection_note_progress(struct projection *self, struct node *node);

/*
 * req is about to be told that name is missing from the directory node, or with
 * name NULL that node itself is.
 */
void projection_note_missing(struct projection *self, fuse_req_t req,
			     struct node *node, const char *name);

/* A file has been created. */
void projection_note_creation(struct projection *self, fuse_req_t req,
			      struct node *parent, const char *name);

/* A directory, real or not, or a projected archive, has been deleted. */
void projection_note_rmdir(struct projection *self, const struct caller *caller,
			   struct node *parent, const char *name);
void projection_note_unlink(struct projection *self, struct node *parent,
			    const char *name);

/* Whether the kernel may remember that name does not exist. */
bool projection_rules_out(struct projection *self, struct node *parent,
			  const char *name);

/* Whether a name that is not real may be projected for anyone. */
bool projection_may_have(struct projection *self, struct node *parent,
			 const char *name);

/*
 * What to show for that name, or NULL with errno set. Clears *final if that is
 * provisional: the kernel must then ask for the node's attributes, which
 * projection_finish_lookup() answers.
 */
struct projected_file *projection_lookup(struct projection *self,
					 const struct caller *caller,
					 struct node *parent, const char *name,
					 bool *final);

/* Answers req; failure is an errno or 0. May run on any thread. */
typedef void lookup_callback(fuse_req_t req, struct node *node, int failure);

/* Calls done once it is known whether a projected node exists. May park. */
void projection_finish_lookup(struct projection *self, fuse_req_t req,
			      struct node *node, lookup_callback *done);

/* Whether a directory's listing may depend on who asks. */
bool projection_may_list(struct projection *self, struct node *node);

/*
 * Answers req, and takes entries: all those of a projected directory, or those
 * to add to a real one, where NULL means none. May run on any thread.
 */
typedef void list_callback(fuse_req_t req, struct node *node,
			   struct dirents *entries);

/*
 * For a directory that is being opened with these flags. May park. Returns
 * false, leaving req alone, if it has to be asked again after callers_wait().
 */
bool projection_list(struct projection *self, const struct caller *caller,
		     fuse_req_t req, struct node *node, int flags,
		     list_callback *done);

/* Whether rmdir() of a projected directory should succeed. */
bool projection_is_empty(struct projection *self, const struct caller *caller,
			 struct node *node);
