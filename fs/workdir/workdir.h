/* The state and the helpers that all handlers of a work directory share. */
#pragma once

#include "fs/fuse/handles.h"
#include "fs/fuse/timer.h"
#include "fs/inode/backing.h"
#include "fs/projection/projection.h"

#include <fuse_lowlevel.h>

struct workdir {
	struct filesystem_options options;
	struct fuse_session *session;
	struct backing *backing;
	struct nodes *nodes;
	struct parking *parking;
	struct callers *callers;
	struct slots *slots;
	struct projection *projection;
	struct timer *timer;
	struct kernel_passthrough *passthrough;
	struct handles *files;
	struct handles *directories;
	double timeout;	     /* for entries and attributes, in seconds */
	dev_t device;	     /* of the backing's root */
	bool can_prune;	     /* the timer thread's own */
	GMutex copy_up_lock; /* held while a projection is copied up */
	struct overwrites *overwrites;
	struct git_locks *git_locks;
};

static inline struct workdir *workdir_of(fuse_req_t req)
{
	return fuse_req_userdata(req);
}

/* A reference to a node; or NULL, after answering req with ESTALE. */
struct node *workdir_node(fuse_req_t req, fuse_ino_t id);

/* The same for a request that changes the node: EROFS for a projection. */
struct node *workdir_real_node(fuse_req_t req, fuse_ino_t id);

/* The handler and the arguments of a request, for running it again. */
struct retry {
	fuse_ino_t id;
	void (*with_name)(fuse_req_t req, fuse_ino_t id, const char *name);
	const char *name;
	void (*with_file)(fuse_req_t req, fuse_ino_t id,
			  struct fuse_file_info *file);
	struct fuse_file_info file;
};

/* Parks req until more is known about its sender, and then runs it again. */
void workdir_retry(fuse_req_t req, const struct retry *retry);

/* Identifies req's sender; or else calls workdir_retry() and returns false. */
bool workdir_identify(fuse_req_t req, const struct retry *retry,
		      struct caller *caller);

/* The number that the mount shows for a real file. */
ino_t workdir_inode(const struct workdir *workdir, dev_t device, ino_t inode);

/* Changes with a file's size or times. Never 0. */
uint64_t workdir_stamp(const struct stat *st);

/*
 * Turns a real node's status into what the mount shows, and returns how long
 * the kernel may keep that.
 */
double workdir_present(const struct workdir *workdir, struct node *node,
		       struct stat *st);

/* What to tell the kernel about a real node that has that name. */
struct fuse_entry_param workdir_entry(const struct workdir *workdir,
				      struct node *node, const char *name,
				      const struct stat *st);

/* Takes back the node's lookup if the answer does not arrive. */
void workdir_reply_entry(fuse_req_t req, struct node *node,
			 const struct fuse_entry_param *entry);

/* Answers a request that has changed something, or failed with errno. */
void workdir_reply_change(fuse_req_t req, bool success);

/* Has the kernel ask for the node's attributes again. Never blocks. */
void workdir_expire(const struct workdir *workdir, const struct node *node);

/*
 * For a real node that is being opened and has the status st: whether what the
 * kernel has cached of its content is still valid. Expires stale attributes.
 */
bool workdir_revalidate(const struct workdir *workdir, struct node *node,
			const struct stat *st);
