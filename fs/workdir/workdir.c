#include "fs/workdir/workdir.h"

#include "base/timing.h"
#include "fs/workdir/git_locks.h"

#include <errno.h>

#define MIXER UINT64_C(0x9e3779b97f4a7c15)

struct node *workdir_node(fuse_req_t req, fuse_ino_t id)
{
	struct node *node = nodes_acquire(workdir_of(req)->nodes, id);

	if (!node)
		fuse_reply_err(req, ESTALE);
	return node;
}

struct node *workdir_real_node(fuse_req_t req, fuse_ino_t id)
{
	g_autoptr(node_t) node = workdir_node(req, id);

	if (!node || node->real)
		return g_steal_pointer(&node);
	fuse_reply_err(req, EROFS);
	return NULL;
}

static void run_again(fuse_req_t req, void *data)
{
	struct retry *retry = data;

	if (retry->with_name)
		retry->with_name(req, retry->id, retry->name);
	else
		retry->with_file(req, retry->id, &retry->file);
}

static void retry_free(void *data)
{
	struct retry *retry = data;

	g_free((char *)retry->name);
	g_free(retry);
}

void workdir_retry(fuse_req_t req, const struct retry *retry)
{
	struct retry *copy = g_memdup2(retry, sizeof(*retry));

	copy->name = g_strdup(retry->name);
	callers_wait(workdir_of(req)->callers, req, run_again, copy,
		     retry_free);
}

bool workdir_identify(fuse_req_t req, const struct retry *retry,
		      struct caller *caller)
{
	struct workdir *workdir = workdir_of(req);
	if (!callers_identify(workdir->callers, req, caller)) {
		workdir_retry(req, retry);
		return false;
	}

	g_autoptr(node_t) node =
		caller->updates ? nodes_acquire(workdir->nodes, retry->id)
				: NULL;
	projection_adjust_view(workdir->projection, caller, node);
	return true;
}

ino_t workdir_inode(const struct workdir *workdir, dev_t device, ino_t inode)
{
	/* The mount is one device, though there may be several beneath it. */
	if (device != workdir->device)
		inode ^= device * MIXER << 32;
	return inode & ~PROJECTED_INODE_BIT;
}

uint64_t workdir_stamp(const struct stat *st)
{
	const uint64_t parts[] = { st->st_size, st->st_mtim.tv_sec,
				   st->st_mtim.tv_nsec, st->st_ctim.tv_sec,
				   st->st_ctim.tv_nsec };
	uint64_t stamp = 0;

	for (size_t i = 0; i < G_N_ELEMENTS(parts); i++)
		stamp = (stamp ^ stamp >> 29 ^ parts[i]) * MIXER;
	return stamp ?: 1;
}

double workdir_present(const struct workdir *workdir, struct node *node,
		       struct stat *st)
{
	node->attributes_stamp = workdir_stamp(st);
	st->st_ino = workdir_inode(workdir, st->st_dev, st->st_ino);
	if (!node->projected || !S_ISDIR(node->type) ||
	    g_get_monotonic_time() - node->projected->copied_up >
		    FORMER_INODE_LIFETIME)
		return workdir->timeout;

	st->st_ino = node->projected->status.st_ino;
	return 1;
}

struct fuse_entry_param workdir_entry(const struct workdir *workdir,
				      struct node *node, const char *name,
				      const struct stat *st)
{
	struct fuse_entry_param entry = { .ino = node->id, .attr = *st };

	entry.attr_timeout = workdir_present(workdir, node, &entry.attr);
	if (projection_may_cache_name(name, st) &&
	    !git_locks_may_remove(workdir->git_locks, name))
		entry.entry_timeout = workdir->timeout;
	return entry;
}

void workdir_reply_entry(fuse_req_t req, struct node *node,
			 const struct fuse_entry_param *entry)
{
	struct nodes *nodes = workdir_of(req)->nodes;

	if (fuse_reply_entry(req, entry) != 0)
		nodes_forget(nodes, node, 1);
}

void workdir_reply_change(fuse_req_t req, bool success)
{
	int failure = success ? 0 : errno;

	projection_note_change(workdir_of(req)->projection);
	fuse_reply_err(req, failure);
}

void workdir_expire(const struct workdir *workdir, const struct node *node)
{
	/* A negative offset leaves the pages alone, and their locks. */
	fuse_lowlevel_notify_inval_inode(workdir->session, node->id, -1, 0);
}

bool workdir_revalidate(const struct workdir *workdir, struct node *node,
			const struct stat *st)
{
	uint64_t stamp = workdir_stamp(st);
	bool young = g_get_real_time() / G_TIME_SPAN_SECOND - st->st_ctime <=
		     FILE_CLOCK_TICK_S;

	if (node->attributes_stamp != stamp)
		workdir_expire(workdir, node);
	return atomic_exchange(&node->content_stamp, young ? 0 : stamp) ==
	       stamp;
}
