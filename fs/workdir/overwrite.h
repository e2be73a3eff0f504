/*
 * Lets an unpack replace a projected chart on a blind mount.
 *
 * Where callers are known, tar and git never see a projection. On a blind mount
 * they may, and then replace its files one by one, which copies the chart up.
 * Its other files must not stay mixed with theirs. So once Chart.yaml and a
 * file in a subdirectory, such as a template, have both been created
 * exclusively, the copied files that nobody has written are deleted. Replacing
 * only one of the two is taken for a patch. So is deleting two files in a row,
 * as "git apply" does; an unpacker creates each file right after it has deleted
 * it.
 *
 * Every function is safe from any thread.
 */
#pragma once

#include "fs/workdir/workdir.h"

struct overwrites *overwrites_new(struct workdir *workdir);
void overwrites_free(struct overwrites *overwrites);

/* Rebuilds the watches of earlier processes. See slots_restore(). */
void overwrites_restore(struct overwrites *overwrites);

/* copy_up_chart(). If the caller is unknown, it then watches the chart. */
bool overwrite_copy_up(fuse_req_t req, struct node *directory);

/*
 * copy_up_parent(), except that an unknown caller may create inside a chart if
 * it does so exclusively, as tar and git do.
 */
bool overwrite_prepare(fuse_req_t req, struct node *directory, bool exclusive);

enum change {
	CHANGE_DELETED,
	CHANGE_WRITTEN,
	CHANGE_UNPACKED, /* a file was created exclusively */
};

/* Notes a change to name in the directory node, or with name NULL to node. */
void overwrites_note(struct overwrites *overwrites, struct node *node,
		     const char *name, enum change change);

/* Stops watching the charts that were copied up a while ago. */
void overwrites_sweep(struct overwrites *overwrites);
