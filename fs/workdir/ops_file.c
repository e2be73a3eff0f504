/* Opening, reading and writing files. */
#include "fs/workdir/ops.h"

#include "base/fd.h"
#include "base/metrics.h"
#include "fetch/client/fsuid.h"
#include "fetch/protocol/manifest_kind.h"
#include "fs/fuse/extent.h"
#include "fs/workdir/copy_up.h"
#include "fs/workdir/git_locks.h"
#include "fs/workdir/open_file.h"
#include "fs/workdir/overwrite.h"
#include "fs/workdir/replay.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

static void reply_open(fuse_req_t req, const struct fuse_file_info *file)
{
	struct workdir *workdir = workdir_of(req);

	if (fuse_reply_open(req, file) != 0)
		open_file_close(workdir, file->fh);
}

static void open_projection(fuse_req_t req, struct node *node,
			    struct fuse_file_info *file)
{
	if ((file->flags & O_ACCMODE) != O_RDONLY) {
		fuse_reply_err(req, EROFS);
		return;
	}

	struct content content = { 0 };
	if (node->projected->slot) {
		content = projected_file_content(node->projected);
		if (!content.entry) {
			content_clear(&content);
			fuse_reply_err(req, ESTALE);
			return;
		}
	}
	projection_note_progress(workdir_of(req)->projection, node);
	file->keep_cache = true;
	open_file_add_projected(workdir_of(req), node, content, file);
	reply_open(req, file);
}

/*
 * Reports to the projection that node is opened, or with reader also read.
 * Returns false if that read has to fail.
 */
static bool note_manifest(struct workdir *workdir, const struct caller *caller,
			  struct node *node, uint64_t reader)
{
	struct projection *projection = workdir->projection;
	g_autofree char *name = NULL;
	g_autoptr(node_t) parent = nodes_parent(workdir->nodes, node, &name);
	if (!parent || !projection_watches_file(name))
		return true;

	if (!reader)
		projection_note_open(projection, caller, parent, name);
	else if (projection_may_read(projection, caller, parent, name))
		projection_note_read(projection, caller, parent, name, reader);
	else
		return false;
	return true;
}

static bool is_blind_edit(fuse_req_t req, struct node *node,
			  const struct fuse_file_info *file)
{
	if ((file->flags & O_ACCMODE) != O_WRONLY ||
	    fuse_req_ctx(req)->pid != 0)
		return false;

	g_autofree char *name = nodes_name(workdir_of(req)->nodes, node);
	return name && projection_watches_write(name);
}

/* caller is NULL unless the file is watched. */
static void open_real(fuse_req_t req, const struct caller *caller,
		      struct node *node, struct fuse_file_info *file)
{
	struct workdir *workdir = workdir_of(req);
	struct stat st;
	int fd = backing_open(workdir->backing, node,
			      file->flags & PASSED_FLAGS, &st);
	if (fd < 0) {
		fuse_reply_err(req, errno);
		return;
	}

	/* Without the page cache, each READ and WRITE tells of its sender. */
	file->direct_io = caller ? caller->view == VIEW_BLIND &&
					   !(file->flags & O_NONBLOCK)
				 : is_blind_edit(req, node, file);
	file->keep_cache = workdir->options.exclusive ||
			   workdir_revalidate(workdir, node, &st);
	open_file_add(workdir, node, fd, &st, file->direct_io, file);

	if ((file->flags & O_ACCMODE) != O_RDONLY)
		overwrites_note(workdir->overwrites, node, NULL,
				CHANGE_WRITTEN);
	else
		projection_note_progress(workdir->projection, node);
	if (caller)
		note_manifest(workdir, caller, node, 0);
	if (!caller || caller->view == VIEW_BLIND ||
	    note_manifest(workdir, caller, node, caller->process)) {
		reply_open(req, file);
	} else {
		open_file_close(workdir, file->fh);
		fuse_reply_err(req, EIO);
	}
}

void op_open(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *file)
{
	g_autoptr(node_t) node = workdir_node(req, id);
	if (!node)
		return;

	const struct retry retry = { id, .with_file = op_open, .file = *file };
	g_autofree char *name = nodes_name(workdir_of(req)->nodes, node);
	bool watched = name && projection_watches_file(name) &&
		       (file->flags & O_ACCMODE) == O_RDONLY;
	struct caller caller;

	if (!node->real)
		open_projection(req, node, file);
	else if (!watched)
		open_real(req, NULL, node, file);
	else if (workdir_identify(req, &retry, &caller))
		open_real(req, &caller, node, file);
}

static int create_in(fuse_req_t req, struct node *parent, const char *name,
		     mode_t mode, int flags)
{
	struct workdir *workdir = workdir_of(req);
	if (!overwrite_prepare(req, parent, flags & O_EXCL))
		return -1;

	autoborrowed directory = backing_borrow(workdir->backing, parent);
	if (directory.fd < 0)
		return -1;
	replay_undo_create(workdir, parent, directory.fd, name);

	const struct fuse_ctx *caller = fuse_req_ctx(req);
	g_auto(fsuid_t) as_owner G_GNUC_UNUSED =
		fsuid_create_as(caller->uid, caller->gid, caller->umask);
	int fd = openat(directory.fd, name,
			(flags & PASSED_FLAGS) | O_CREAT | O_EXCL | O_CLOEXEC,
			mode);

	/* The kernel has to look again, and check the caller's permission. */
	if (fd < 0 && errno == EEXIST && !(flags & O_EXCL))
		errno = ESTALE;
	return fd;
}

static int create_file(fuse_req_t req, struct node *parent, const char *name,
		       mode_t mode, int flags)
{
	struct workdir *workdir = workdir_of(req);
	g_autofree char *lock =
		flags & O_EXCL && lock_list_matches(name)
			? nodes_path(workdir->nodes, parent, name)
			: NULL;
	if (!lock)
		return create_in(req, parent, name, mode, flags);

	struct lock_record record = git_locks_announce(workdir->git_locks, lock,
						       caller_of(req).process);
	int fd = create_in(req, parent, name, mode, flags);
	git_locks_confirm(workdir->git_locks, &record, fd);
	return fd;
}

/* Whoever creates one does git's work, even an editor that uses libgit2. */
static bool is_git_index_lock(struct workdir *workdir, struct node *parent,
			      const char *name)
{
	if (strcmp(name, "index.lock") != 0)
		return false;

	autoborrowed directory = backing_borrow(workdir->backing, parent);
	return faccessat(directory.fd, "HEAD", F_OK, AT_SYMLINK_NOFOLLOW) == 0;
}

void op_create(fuse_req_t req, fuse_ino_t parent_id, const char *name,
	       mode_t mode, struct fuse_file_info *file)
{
	struct workdir *workdir = workdir_of(req);
	g_autoptr(node_t) parent = workdir_node(req, parent_id);
	if (!parent)
		return;

	struct stat st;
	autofd int fd = create_file(req, parent, name, mode, file->flags);
	if (fd < 0 || fstat(fd, &st) < 0) {
		fuse_reply_err(req, errno);
		return;
	}

	struct node *node = nodes_add(workdir->nodes, parent, name, &st);
	const struct fuse_entry_param entry =
		workdir_entry(workdir, node, name, &st);
	projection_note_change(workdir->projection);
	projection_note_creation(workdir->projection, req, parent, name);
	overwrites_note(workdir->overwrites, parent, name,
			file->flags & O_EXCL ? CHANGE_UNPACKED
					     : CHANGE_WRITTEN);
	if (is_git_index_lock(workdir, parent, name))
		callers_mark_as_git(workdir->callers, req);
	else if (g_strv_contains(kustomization_names, name))
		callers_note_new_kustomization(workdir->callers, req);

	/* Otherwise the kernel sends a GETXATTR before each write. */
	file->direct_io = (file->flags & O_ACCMODE) == O_WRONLY;
	open_file_add(workdir, node, g_steal_fd(&fd), &st, false, file);
	if (fuse_reply_create(req, &entry, file) != 0) {
		open_file_close(workdir, file->fh);
		nodes_forget(workdir->nodes, node, 1);
	}
}

int open_file_fd(fuse_req_t req, const struct fuse_file_info *file)
{
	const struct open_file *open =
		file ? handles_get(workdir_of(req)->files, file->fh) : NULL;

	errno = open ? EROFS : ESTALE;
	return open ? open->fd : -1;
}

/*
 * A blind mount's guess at who reads a manifest. Go makes a file non-blocking
 * after opening it, which git, tar and the shell's tools never do. lock_owner
 * differs between processes that run at the same time. Returns false if the
 * read has to fail.
 */
static bool note_first_read(fuse_req_t req, struct open_file *open,
			    const struct fuse_file_info *file)
{
	if (!atomic_exchange(&open->is_watched, false) ||
	    !(file->flags & O_NONBLOCK))
		return true;

	const struct caller caller = caller_of(req);
	return note_manifest(workdir_of(req), &caller, open->node,
			     file->lock_owner ?: 1);
}

/* As extent_reply(), for a file that lies in memory. */
static size_t reply_part(fuse_req_t req, const char *data, size_t length,
			 size_t size, off_t offset)
{
	size_t skipped = MIN((size_t)offset, length);

	size = MIN(size, length - skipped);
	fuse_reply_buf(req, data + skipped, size);
	return size;
}

static size_t reply_content(fuse_req_t req, const struct content *content,
			    size_t size, off_t offset)
{
	const struct chart *chart = content->chart;
	const struct extent extent = { chart->fd, content->entry->offset,
				       content->entry->size };

	if (!chart->packed)
		return extent_reply(extent, req, size, offset);
	return reply_part(req, g_bytes_get_data(chart->packed, NULL),
			  extent.size, size, offset);
}

void op_read(fuse_req_t req, fuse_ino_t id G_GNUC_UNUSED, size_t size,
	     off_t offset, struct fuse_file_info *file)
{
	struct open_file *open = handles_get(workdir_of(req)->files, file->fh);

	if (!open) {
		fuse_reply_err(req, ESTALE);
	} else if (open->fd >= 0) {
		if (offset == 0 && !note_first_read(req, open, file))
			fuse_reply_err(req, EIO);
		else
			extent_reply(extent_of_file(open->fd), req, size,
				     offset);
	} else if (open->content.entry) {
		metrics_add(METRIC_SERVED_BYTES,
			    reply_content(req, &open->content, size, offset));
	} else {
		reply_part(req, PROJECTED_IGNORE_TEXT,
			   strlen(PROJECTED_IGNORE_TEXT), size, offset);
	}
}

static void reply_written(fuse_req_t req, ssize_t written)
{
	if (written < 0) {
		fuse_reply_err(req, errno);
		return;
	}
	projection_note_change(workdir_of(req)->projection);
	fuse_reply_write(req, written);
}

/* The backing would keep these bits, because the writer it sees is root. */
static bool drop_set_id(fuse_req_t req, const struct open_file *open)
{
	struct stat st;
	if (!open->is_direct || fuse_req_ctx(req)->uid == 0)
		return true;
	if (fstat(open->fd, &st) < 0)
		return false;

	mode_t dropped = S_ISUID | (st.st_mode & S_IXGRP ? S_ISGID : 0);
	if (!(st.st_mode & dropped))
		return true;
	workdir_expire(workdir_of(req), open->node);
	return fchmod(open->fd, st.st_mode & ~dropped) == 0 || errno == EPERM;
}

static void note_first_write(fuse_req_t req, struct open_file *open,
			     const struct fuse_file_info *file)
{
	struct workdir *workdir = workdir_of(req);
	g_autofree char *name = NULL;
	struct node *parent =
		atomic_exchange(&open->is_watched, false)
			? nodes_parent(workdir->nodes, open->node, &name)
			: NULL;
	if (!parent)
		return;

	projection_note_write(workdir->projection, parent,
			      file->lock_owner ?: 1);
	nodes_unref(workdir->nodes, parent);
}

static ssize_t append(int fd, const char *data, size_t size)
{
	size_t done = replay_appended(fd, size);
	const struct iovec rest = { (char *)data + done, size - done };
	ssize_t written = pwritev2(fd, &rest, 1, 0, RWF_APPEND);

	return written < 0 && !done ? -1 : (ssize_t)done + MAX(written, 0);
}

void op_write(fuse_req_t req, fuse_ino_t id G_GNUC_UNUSED, const char *data,
	      size_t size, off_t offset, struct fuse_file_info *file)
{
	struct open_file *open = handles_get(workdir_of(req)->files, file->fh);

	if (open && offset == 0)
		note_first_write(req, open, file);
	errno = ESTALE;
	if (!open || !drop_set_id(req, open))
		reply_written(req, -1);
	else if ((file->flags & O_APPEND) && !file->writepage)
		reply_written(req, append(open->fd, data, size));
	else
		reply_written(req, pwrite(open->fd, data, size, offset));
}

void op_fsync(fuse_req_t req, fuse_ino_t id G_GNUC_UNUSED, int data_only,
	      struct fuse_file_info *file)
{
	int fd = open_file_fd(req, file);
	bool synced = fd < 0 ? errno == EROFS
			     : (data_only ? fdatasync(fd) : fsync(fd)) == 0;

	fuse_reply_err(req, synced ? 0 : errno);
}

void op_fallocate(fuse_req_t req, fuse_ino_t id G_GNUC_UNUSED, int mode,
		  off_t offset, off_t length, struct fuse_file_info *file)
{
	int fd = open_file_fd(req, file);

	workdir_reply_change(
		req, fd >= 0 && fallocate(fd, mode, offset, length) == 0);
}

/* The kernel asks only for SEEK_DATA and SEEK_HOLE. */
static off_t seek_without_holes(off_t size, off_t offset, int whence)
{
	errno = ENXIO;
	if (offset < 0 || offset >= size)
		return -1;
	return whence == SEEK_DATA ? offset : size;
}

void op_lseek(fuse_req_t req, fuse_ino_t id G_GNUC_UNUSED, off_t offset,
	      int whence, struct fuse_file_info *file)
{
	const struct open_file *open =
		handles_get(workdir_of(req)->files, file->fh);
	off_t found = -1;

	errno = ESTALE;
	if (open && open->fd >= 0)
		found = lseek(open->fd, offset, whence);
	else if (open)
		found = seek_without_holes(
			open->node->projected->status.st_size, offset, whence);

	if (found < 0)
		fuse_reply_err(req, errno);
	else
		fuse_reply_lseek(req, found);
}

void op_copy_file_range(fuse_req_t req, fuse_ino_t from_id G_GNUC_UNUSED,
			off_t from_offset, struct fuse_file_info *from,
			fuse_ino_t to_id G_GNUC_UNUSED, off_t to_offset,
			struct fuse_file_info *to, size_t size, int flags)
{
	int source = open_file_fd(req, from);
	int target = open_file_fd(req, to);

	/* On EXDEV the kernel falls back to reading and writing. */
	errno = EXDEV;
	reply_written(req,
		      source < 0 || target < 0
			      ? -1
			      : copy_file_range(source, &from_offset, target,
						&to_offset, size, flags));
}

void op_release(fuse_req_t req, fuse_ino_t id G_GNUC_UNUSED,
		struct fuse_file_info *file)
{
	open_file_close(workdir_of(req), file->fh);
	fuse_reply_err(req, 0);
}
