/* Finding, making and removing names. */
#include "fs/workdir/ops.h"

#include "base/fd.h"
#include "fetch/client/fsuid.h"
#include "fs/workdir/copy_up.h"
#include "fs/workdir/open_file.h"
#include "fs/workdir/overwrite.h"
#include "fs/workdir/replay.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

static void reply_missing(fuse_req_t req, struct node *parent, const char *name)
{
	struct workdir *workdir = workdir_of(req);
	const struct fuse_entry_param nothing = {
		.entry_timeout = workdir->timeout,
	};

	if (projection_rules_out(workdir->projection, parent, name)) {
		fuse_reply_entry(req, &nothing);
		return;
	}
	projection_note_missing(workdir->projection, req, parent, name);
	fuse_reply_err(req, ENOENT);
}

static void look_up_projection(fuse_req_t req, const struct caller *caller,
			       struct node *parent, const char *name)
{
	struct workdir *workdir = workdir_of(req);
	bool final = true;
	struct projected_file *projected = projection_lookup(
		workdir->projection, caller, parent, name, &final);
	if (!projected) {
		if (errno == ENOENT)
			reply_missing(req, parent, name);
		else
			fuse_reply_err(req, errno);
		return;
	}

	/* Only what lies inside a chart is sure to stay as it is. */
	g_autoptr(node_t) node =
		nodes_add_projected(workdir->nodes, parent, name, projected);
	bool lasts = node->projected->kind == PROJECTED_MEMBER && !parent->real;
	const struct fuse_entry_param entry = {
		.ino = node->id,
		.attr = node->projected->status,
		.attr_timeout = final ? workdir->timeout : 0,
		.entry_timeout = lasts ? workdir->timeout : 0,
	};
	workdir_reply_entry(req, node, &entry);
}

void op_lookup(fuse_req_t req, fuse_ino_t parent_id, const char *name)
{
	struct workdir *workdir = workdir_of(req);
	g_autoptr(node_t) parent = workdir_node(req, parent_id);
	if (!parent)
		return;

	struct stat st;
	bool real = parent->real;
	struct node *node =
		real ? backing_lookup(workdir->backing, parent, name, &st)
		     : NULL;
	if (real && !node && errno != ENOENT) {
		fuse_reply_err(req, errno);
		return;
	}

	const struct retry retry = { parent_id, op_lookup, .name = name };
	bool watched =
		real && projection_watches_lookup(name, node ? &st : NULL);
	bool projectable =
		!node && projection_may_have(workdir->projection, parent, name);
	struct caller caller;
	if ((watched || projectable) &&
	    !callers_identify(workdir->callers, req, &caller)) {
		if (node)
			nodes_forget(workdir->nodes, node, 1);
		workdir_retry(req, &retry);
		return;
	}
	if (watched || projectable)
		projection_adjust_view(workdir->projection, &caller, parent);

	if (watched)
		projection_note_lookup(workdir->projection, &caller, parent,
				       name);
	if (node) {
		const struct fuse_entry_param entry =
			workdir_entry(workdir, node, name, &st);

		workdir_reply_entry(req, node, &entry);
	} else if (projectable) {
		look_up_projection(req, &caller, parent, name);
	} else {
		reply_missing(req, parent, name);
	}
}

static void forget(struct nodes *nodes, fuse_ino_t id, uint64_t lookups)
{
	g_autoptr(node_t) node = nodes_acquire(nodes, id);

	if (node)
		nodes_forget(nodes, node, lookups);
}

void op_forget(fuse_req_t req, fuse_ino_t id, uint64_t lookups)
{
	forget(workdir_of(req)->nodes, id, lookups);
	fuse_reply_none(req);
}

void op_forget_multi(fuse_req_t req, size_t count,
		     struct fuse_forget_data *forgets)
{
	for (size_t i = 0; i < count; i++)
		forget(workdir_of(req)->nodes, forgets[i].ino,
		       forgets[i].nlookup);
	fuse_reply_none(req);
}

/* What MKNOD, MKDIR, SYMLINK or LINK is to create. */
struct new_entry {
	mode_t mode;
	dev_t device;
	const char *target; /* of a symbolic link */
	int original;	    /* of a hard link, which has no mode */
};

static int make_in(int directory, const char *name, const struct new_entry *new,
		   const struct fuse_ctx *caller)
{
	if (!new->mode)
		return linkat(AT_FDCWD, fd_path(new->original).text, directory,
			      name, AT_SYMLINK_FOLLOW);

	g_auto(fsuid_t) as_owner G_GNUC_UNUSED =
		fsuid_create_as(caller->uid, caller->gid, caller->umask);
	if (S_ISDIR(new->mode))
		return mkdirat(directory, name, new->mode);
	if (new->target)
		return symlinkat(new->target, directory, name);
	return mknodat(directory, name, new->mode, new->device);
}

static struct node *make_node(fuse_req_t req, struct node *parent,
			      const char *name, const struct new_entry *new,
			      struct stat *st)
{
	struct workdir *workdir = workdir_of(req);
	if (!overwrite_prepare(req, parent, true))
		return NULL;

	autoborrowed directory = backing_borrow(workdir->backing, parent);
	if (directory.fd < 0 ||
	    (make_in(directory.fd, name, new, fuse_req_ctx(req)) < 0 &&
	     !replay_explains(EEXIST)))
		return NULL;
	projection_note_change(workdir->projection);
	overwrites_note(workdir->overwrites, parent, name, CHANGE_WRITTEN);
	return backing_lookup(workdir->backing, parent, name, st);
}

static void make(fuse_req_t req, fuse_ino_t parent_id, const char *name,
		 const struct new_entry *new)
{
	g_autoptr(node_t) parent = workdir_node(req, parent_id);
	if (!parent)
		return;

	struct stat st;
	struct node *node = make_node(req, parent, name, new, &st);
	if (!node) {
		fuse_reply_err(req, errno);
		return;
	}

	const struct fuse_entry_param entry =
		workdir_entry(workdir_of(req), node, name, &st);
	workdir_reply_entry(req, node, &entry);
}

void op_mknod(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode,
	      dev_t device)
{
	make(req, parent, name,
	     &(struct new_entry){ .mode = mode, .device = device });
}

void op_mkdir(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode)
{
	make(req, parent, name, &(struct new_entry){ .mode = S_IFDIR | mode });
}

void op_symlink(fuse_req_t req, const char *target, fuse_ino_t parent,
		const char *name)
{
	make(req, parent, name,
	     &(struct new_entry){ .mode = S_IFLNK, .target = target });
}

void op_link(fuse_req_t req, fuse_ino_t id, fuse_ino_t parent, const char *name)
{
	g_autoptr(node_t) node = workdir_node(req, id);
	if (!node)
		return;
	if (!node->real) {
		fuse_reply_err(req, EXDEV);
		return;
	}

	/* The answer may free the node, so its descriptor is not borrowed. */
	struct stat st;
	autofd int fd =
		backing_open(workdir_of(req)->backing, node, O_PATH, &st);
	if (fd < 0)
		fuse_reply_err(req, errno);
	else
		make(req, parent, name, &(struct new_entry){ .original = fd });
}

/* A reference to the node that name is, if that is a projection; or NULL. */
static struct node *projected_child(struct workdir *workdir,
				    struct node *parent, const char *name)
{
	struct node *child = nodes_child(workdir->nodes, parent, name);

	if (!child || !child->real)
		return child;
	nodes_unref(workdir->nodes, child);
	return NULL;
}

static bool is_projected(struct workdir *workdir, struct node *parent,
			 const char *name)
{
	struct node *child = projected_child(workdir, parent, name);

	if (child)
		nodes_unref(workdir->nodes, child);
	return child != NULL;
}

/* Files are kept afterwards too, as they may have been opened meanwhile. */
static bool unlink_real(struct workdir *workdir, struct node *parent,
			const char *name)
{
	g_autoptr(node_t) node = nodes_child(workdir->nodes, parent, name);

	open_files_keep(workdir, node);
	bool unlinked = backing_unlink(workdir->backing, parent, name, 0);
	open_files_keep(workdir, node);
	return unlinked;
}

static bool unlink_name(fuse_req_t req, struct node *parent, const char *name)
{
	struct workdir *workdir = workdir_of(req);
	struct node *child = projected_child(workdir, parent, name);
	if (!child && !parent->real) {
		errno = ESTALE;
		return false;
	}

	enum projected_kind kind =
		child ? child->projected->kind : PROJECTED_MEMBER;
	if (child)
		nodes_unref(workdir->nodes, child);
	if (kind == PROJECTED_MEMBER) {
		if ((!parent->real && !overwrite_copy_up(req, parent)) ||
		    !unlink_real(workdir, parent, name))
			return false;
		overwrites_note(workdir->overwrites, parent, name,
				CHANGE_DELETED);
		return true;
	}

	if (kind == PROJECTED_IGNORE)
		projected_file_hide_ignore(parent->projected);
	else
		projection_note_unlink(workdir->projection, parent, name);
	nodes_unlink(workdir->nodes, parent, name, NULL);
	return true;
}

void op_unlink(fuse_req_t req, fuse_ino_t parent_id, const char *name)
{
	g_autoptr(node_t) parent = workdir_node(req, parent_id);

	if (parent)
		workdir_reply_change(
			req,
			replay_has_removed(workdir_of(req), parent, name) ||
				unlink_name(req, parent, name));
}

static bool remove_directory(struct workdir *workdir,
			     const struct caller *caller, struct node *parent,
			     const char *name)
{
	struct node *child = projected_child(workdir, parent, name);
	if (!child) {
		errno = ESTALE;
		return parent->real && backing_unlink(workdir->backing, parent,
						      name, AT_REMOVEDIR);
	}

	bool empty = projection_is_empty(workdir->projection, caller, child);
	if (empty)
		nodes_unlink(workdir->nodes, parent, name, child);
	nodes_unref(workdir->nodes, child);
	errno = ENOTEMPTY;
	return empty;
}

void op_rmdir(fuse_req_t req, fuse_ino_t parent_id, const char *name)
{
	struct workdir *workdir = workdir_of(req);
	const struct retry retry = { parent_id, op_rmdir, .name = name };
	struct caller caller = { .view = VIEW_REAL };
	g_autoptr(node_t) parent = workdir_node(req, parent_id);
	if (!parent)
		return;

	bool removed = replay_has_removed(workdir, parent, name);
	if (!removed &&
	    projection_may_have(workdir->projection, parent, name) &&
	    !workdir_identify(req, &retry, &caller))
		return;

	removed = removed || remove_directory(workdir, &caller, parent, name);
	if (removed)
		projection_note_rmdir(workdir->projection, &caller, parent,
				      name);
	workdir_reply_change(req, removed);
}

static bool rename_real(struct workdir *workdir, struct node *parent,
			const char *name, struct node *new_parent,
			const char *new_name, unsigned flags)
{
	if (replay_has_renamed(workdir, parent, name))
		return true;

	g_autoptr(node_t) replaced =
		nodes_child(workdir->nodes, new_parent, new_name);
	open_files_keep(workdir, replaced);
	bool renamed = backing_rename(workdir->backing, parent, name,
				      new_parent, new_name, flags);
	open_files_keep(workdir, replaced);
	return renamed;
}

void op_rename(fuse_req_t req, fuse_ino_t parent_id, const char *name,
	       fuse_ino_t new_parent_id, const char *new_name, unsigned flags)
{
	struct workdir *workdir = workdir_of(req);
	g_autoptr(node_t) parent = workdir_node(req, parent_id);
	g_autoptr(node_t) new_parent =
		parent ? workdir_node(req, new_parent_id) : NULL;
	if (!new_parent)
		return;

	overwrites_note(workdir->overwrites, new_parent, new_name,
			CHANGE_WRITTEN);
	/* EXDEV has mv(1) copy and delete instead, and both of those work. */
	if (!new_parent->real &&
	    projected_file_is_in_chart(new_parent->projected))
		fuse_reply_err(req, EROFS);
	else if (!parent->real || is_projected(workdir, parent, name) ||
		 ((flags & RENAME_EXCHANGE) &&
		  is_projected(workdir, new_parent, new_name)))
		fuse_reply_err(req, EXDEV);
	else
		workdir_reply_change(req, copy_up_parent(workdir, new_parent) &&
						  rename_real(workdir, parent,
							      name, new_parent,
							      new_name, flags));
}
