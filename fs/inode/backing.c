#include "fs/inode/backing.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/guard.h"

#include <errno.h>
#include <fcntl.h>
#include <fuse_lowlevel.h>
#include <stdio.h>
#include <unistd.h>

#define MAX_CACHED_DIRECTORIES 1024
#define NAME_LOCKS 64

/* The descriptors of one node. Most nodes have none. */
struct node_files {
	int path_fd;	    /* of a directory or a deleted file; else -1 */
	unsigned borrowers; /* of path_fd; a deleted file always has one */
	GList idle;	    /* in the cache, while path_fd has no borrower */
	GSList *open_fds;
};

struct backing {
	struct nodes *nodes;
	unsigned max_idle;

	/*
	 * Each keeps the names in some directories in step with the table:
	 * held for writing while one is removed, and for reading while one is
	 * followed. The kernel's own lock does not cover revalidation.
	 */
	GRWLock names[NAME_LOCKS];

	GMutex lock; /* guards idle and every node's files; taken last */
	GQueue idle; /* least recently used first */
};

static GRWLock *names_of(struct backing *backing, const struct node *directory)
{
	return &backing->names[directory->id % NAME_LOCKS];
}

static bool is_file_of(const struct node *node, const struct stat *st)
{
	return st->st_ino == node->ino && st->st_dev == node->dev &&
	       (st->st_mode & S_IFMT) == node->type;
}

static struct node_files *files_locked(struct node *node)
{
	if (!node->files) {
		node->files = g_new0(struct node_files, 1);
		node->files->path_fd = -1;
		node->files->idle.data = node;
	}
	return node->files;
}

static void tidy_locked(struct node *node)
{
	if (node->files->path_fd < 0 && !node->files->open_fds)
		g_clear_pointer(&node->files, g_free);
}

/* The node's path_fd with one more borrower, or -1 if it has none. */
static int borrow_cached(struct backing *backing, struct node *node)
{
	guard(&backing->lock);
	struct node_files *files = node->files;
	if (!files || files->path_fd < 0)
		return -1;
	if (files->borrowers++ == 0)
		g_queue_unlink(&backing->idle, &files->idle);
	return files->path_fd;
}

/* Makes *fd the node's path_fd, unless it has one, and borrows that. */
static int keep(struct backing *backing, struct node *node, int *fd)
{
	guard(&backing->lock);
	struct node_files *files = files_locked(node);
	if (files->path_fd < 0)
		files->path_fd = g_steal_fd(fd);
	else if (files->borrowers == 0)
		g_queue_unlink(&backing->idle, &files->idle);
	files->borrowers++;
	return files->path_fd;
}

static void release(struct backing *backing, struct node *node)
{
	autofd int evicted = -1;
	guard(&backing->lock);
	if (--node->files->borrowers > 0)
		return;
	g_queue_push_tail_link(&backing->idle, &node->files->idle);
	if (backing->idle.length > backing->max_idle) {
		struct node *old = g_queue_pop_head_link(&backing->idle)->data;
		evicted = g_steal_fd(&old->files->path_fd);
		tidy_locked(old);
	}
}

static void finalize(struct node *node, void *data)
{
	struct backing *backing = data;
	autofd int fd = -1;
	guard(&backing->lock);
	g_autofree struct node_files *files = node->files;
	if (!files)
		return;
	fd = files->path_fd;
	if (fd >= 0 && files->borrowers == 0)
		g_queue_unlink(&backing->idle, &files->idle);
	g_slist_free(files->open_fds);
}

struct backing *backing_new(int root_fd, GError **error)
{
	struct stat st;
	autofd int fd = fcntl(root_fd, F_DUPFD_CLOEXEC, 0);
	if (fd < 0 || fstat(fd, &st) < 0)
		return fail_errno_null(error, "cannot use the directory");

	struct backing *backing = g_new0(struct backing, 1);
	backing->max_idle = MIN(fd_limit() / 8, MAX_CACHED_DIRECTORIES);
	for (size_t i = 0; i < NAME_LOCKS; i++)
		g_rw_lock_init(&backing->names[i]);
	g_mutex_init(&backing->lock);
	backing->nodes = nodes_new(&st, finalize, backing);
	keep(backing, nodes_get(backing->nodes, FUSE_ROOT_ID), &fd);
	return backing;
}

void backing_free(struct backing *backing)
{
	nodes_free(backing->nodes);
	for (size_t i = 0; i < NAME_LOCKS; i++)
		g_rw_lock_clear(&backing->names[i]);
	g_mutex_clear(&backing->lock);
	g_free(backing);
}

struct nodes *backing_nodes(struct backing *backing)
{
	return backing->nodes;
}

void borrowed_fd_return(struct borrowed_fd *borrowed)
{
	int saved = errno;
	if (borrowed->node)
		release(borrowed->backing, borrowed->node);
	else
		fd_close(&borrowed->fd);
	errno = saved;
}

/*
 * Opens node by one name. If that is not its name now, fails with ENOENT where
 * the table already knows, and with ESTALE where it changed beneath the mount.
 */
static int open_name(struct backing *backing, struct node *node,
		     struct node *parent, const char *name, int flags,
		     struct stat *st)
{
	autoborrowed directory = backing_borrow(backing, parent);
	if (directory.fd < 0 && errno != ESTALE)
		return -1;

	g_autoptr(GRWLockReaderLocker) reading G_GNUC_UNUSED =
		g_rw_lock_reader_locker_new(names_of(backing, parent));
	if (directory.fd >= 0) {
		/* A FIFO that has taken the name must not block us. */
		autofd int fd =
			openat(directory.fd, name,
			       flags | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
		if (fd >= 0 && fstat(fd, st) == 0 && is_file_of(node, st))
			return g_steal_fd(&fd);

		int cause = errno;
		if (fd < 0 &&
		    (fstatat(directory.fd, name, st, AT_SYMLINK_NOFOLLOW) == 0
			     ? is_file_of(node, st)
			     : errno != ENOENT)) {
			errno = cause;
			return -1;
		}
	}
	bool was_listed = nodes_unlink(backing->nodes, parent, name, node);
	errno = was_listed ? ESTALE : ENOENT;
	return -1;
}

/* Opens a node through a descriptor that it has, needing no name. */
static int open_known(struct backing *backing, struct node *node, int flags,
		      struct stat *st)
{
	guard(&backing->lock);
	const struct node_files *files = node->files;
	if (!files) {
		errno = ESTALE;
		return -1;
	}
	int known = files->open_fds ? GPOINTER_TO_INT(files->open_fds->data)
				    : files->path_fd;
	autofd int fd = flags & O_PATH
				? fcntl(known, F_DUPFD_CLOEXEC, 0)
				: open(fd_path(known).text, flags | O_CLOEXEC);
	return fd < 0 || fstat(fd, st) < 0 ? -1 : g_steal_fd(&fd);
}

int backing_open(struct backing *backing, struct node *node, int flags,
		 struct stat *st)
{
	int fd = flags & O_PATH ? open_known(backing, node, flags, st) : -1;
	while (fd < 0) {
		g_autofree char *name = NULL;
		struct node *parent = nodes_parent(backing->nodes, node, &name);
		if (!parent)
			return open_known(backing, node, flags, st);

		fd = open_name(backing, node, parent, name, flags, st);
		int cause = errno;
		nodes_unref(backing->nodes, parent);

		/*
		 * After a change beneath the mount, whoever opens the name
		 * wants the file that has it now. After one through the mount,
		 * the kernel chose this node first, and so it stands.
		 */
		errno = cause;
		if (cause != ENOENT && !(cause == ESTALE && flags & O_PATH))
			break;
	}
	return fd;
}

static struct borrowed_fd open_borrowed(struct backing *backing,
					struct node *node)
{
	struct stat st;
	autofd int fd = backing_open(backing, node, O_PATH, &st);
	if (fd < 0 || !S_ISDIR(node->type))
		return (struct borrowed_fd){ .fd = g_steal_fd(&fd) };
	return (struct borrowed_fd){ keep(backing, node, &fd), backing, node };
}

static bool is_cached(struct backing *backing, const struct node *node)
{
	guard(&backing->lock);
	return node->files && node->files->path_fd >= 0;
}

/*
 * Caches the ancestors of node from the top down. Left to open_name(), that
 * would recurse as deep as the tree is.
 */
static void cache_ancestors(struct backing *backing, struct node *node)
{
	GSList *chain = NULL;
	do {
		g_autofree char *name = NULL;
		node = nodes_parent(backing->nodes, node, &name);
		if (node)
			chain = g_slist_prepend(chain, node);
	} while (node && !is_cached(backing, node));

	for (; chain; chain = g_slist_delete_link(chain, chain)) {
		if (!is_cached(backing, chain->data)) {
			struct borrowed_fd borrowed =
				open_borrowed(backing, chain->data);
			borrowed_fd_return(&borrowed);
		}
		nodes_unref(backing->nodes, chain->data);
	}
}

struct borrowed_fd backing_borrow(struct backing *backing, struct node *node)
{
	int fd = borrow_cached(backing, node);
	if (fd >= 0)
		return (struct borrowed_fd){ fd, backing, node };
	if (S_ISDIR(node->type))
		cache_ancestors(backing, node);
	return open_borrowed(backing, node);
}

/* git asks for the status of each file that it has just written. */
static bool stat_open_file(struct backing *backing, const struct node *node,
			   struct stat *st)
{
	guard(&backing->lock);
	return node->files && node->files->open_fds &&
	       fstat(GPOINTER_TO_INT(node->files->open_fds->data), st) == 0;
}

bool backing_stat(struct backing *backing, struct node *node, struct stat *st)
{
	if (stat_open_file(backing, node, st))
		return true;
	if (S_ISDIR(node->type)) {
		autoborrowed directory = backing_borrow(backing, node);
		return directory.fd >= 0 && fstat(directory.fd, st) == 0;
	}
	autofd int fd = backing_open(backing, node, O_PATH, st);
	return fd >= 0;
}

struct node *backing_lookup(struct backing *backing, struct node *parent,
			    const char *name, struct stat *st)
{
	autoborrowed directory = backing_borrow(backing, parent);
	if (directory.fd < 0)
		return NULL;

	g_autoptr(GRWLockReaderLocker) reading G_GNUC_UNUSED =
		g_rw_lock_reader_locker_new(names_of(backing, parent));
	if (fstatat(directory.fd, name, st, AT_SYMLINK_NOFOLLOW) < 0)
		return NULL;
	struct node *node = nodes_add(backing->nodes, parent, name, st);
	if (!node)
		errno = ELOOP;
	return node;
}

/* A node that is about to lose a name, and a descriptor to outlast it. */
struct unlinked {
	struct backing *backing;
	struct node *node;
	int fd;
};

static struct unlinked unlinked_find(struct backing *backing,
				     struct node *parent, int directory,
				     const char *name)
{
	struct unlinked unlinked = { backing, NULL, -1 };
	unlinked.node = nodes_child(backing->nodes, parent, name);
	if (!unlinked.node || !unlinked.node->real)
		return unlinked;

	struct stat st;
	autofd int fd =
		openat(directory, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
	if (fd >= 0 && fstat(fd, &st) == 0 && is_file_of(unlinked.node, &st)) {
		/* Other threads must reach the node once its name has gone. */
		backing_add_file(backing, unlinked.node, fd);
		unlinked.fd = g_steal_fd(&fd);
	}
	return unlinked;
}

/*
 * If the node has no name left it keeps the descriptor until the kernel
 * forgets it, which also stops its inode number from being used again.
 */
static void unlinked_clear(struct unlinked *unlinked)
{
	if (!unlinked->node)
		return;
	int saved = errno;
	struct nodes *nodes = unlinked->backing->nodes;
	int fd = unlinked->fd;
	if (fd >= 0) {
		if (!nodes_has_name(nodes, unlinked->node))
			keep(unlinked->backing, unlinked->node, &unlinked->fd);
		backing_remove_file(unlinked->backing, unlinked->node, fd);
	}
	fd_close(&unlinked->fd);
	nodes_unref(nodes, unlinked->node);
	errno = saved;
}

#define autounlinked __attribute__((cleanup(unlinked_clear))) struct unlinked

bool backing_unlink(struct backing *backing, struct node *parent,
		    const char *name, int flags)
{
	autoborrowed directory = backing_borrow(backing, parent);
	if (directory.fd < 0)
		return false;

	g_autoptr(GRWLockWriterLocker) writing G_GNUC_UNUSED =
		g_rw_lock_writer_locker_new(names_of(backing, parent));
	autounlinked unlinked =
		unlinked_find(backing, parent, directory.fd, name);
	if (unlinkat(directory.fd, name, flags) < 0)
		return false;
	nodes_unlink(backing->nodes, parent, name, NULL);
	return true;
}

/*
 * A rename that may have reached the disk and not the table: each directory's
 * id, the name there, and the flags.
 */
#define RENAME_TYPE "(taytayu)"

static void finish_rename(struct backing *backing, struct record *record)
{
	g_autoptr(GVariant) saved = record_value(record, RENAME_TYPE);
	uint64_t from, to;
	const char *name, *new_name;
	uint32_t flags;
	g_variant_get(saved, "(t^&ayt^&ayu)", &from, &name, &to, &new_name,
		      &flags);

	g_autoptr(node_t) parent = nodes_acquire(backing->nodes, from);
	g_autoptr(node_t) new_parent = nodes_acquire(backing->nodes, to);
	g_autoptr(node_t) node =
		parent ? nodes_child(backing->nodes, parent, name) : NULL;
	if (!node || !new_parent)
		return;

	autoborrowed directory = backing_borrow(backing, new_parent);
	struct stat st;
	if (fstatat(directory.fd, new_name, &st, AT_SYMLINK_NOFOLLOW) == 0 &&
	    is_file_of(node, &st))
		nodes_rename(backing->nodes, parent, name, new_parent, new_name,
			     flags & RENAME_EXCHANGE);
}

void backing_restore(struct backing *backing, struct slots *slots)
{
	g_autoptr(GPtrArray) renames = records_take(RECORD_RENAME);

	nodes_restore(backing->nodes, slots);
	for (unsigned i = 0; i < renames->len; i++) {
		finish_rename(backing, renames->pdata[i]);
		record_destroy(renames->pdata[i]);
	}
	/* Nothing stops the inode numbers of deleted files from being reused
	 * now. */
	nodes_retire_nameless(backing->nodes);
}

bool backing_rename(struct backing *backing, struct node *parent,
		    const char *name, struct node *new_parent,
		    const char *new_name, unsigned flags)
{
	autoborrowed from = backing_borrow(backing, parent);
	if (from.fd < 0)
		return false;
	autoborrowed to = backing_borrow(backing, new_parent);
	if (to.fd < 0)
		return false;

	GRWLock *one = names_of(backing, parent);
	GRWLock *other = names_of(backing, new_parent);
	g_autoptr(GRWLockWriterLocker) first G_GNUC_UNUSED =
		g_rw_lock_writer_locker_new(MIN(one, other));
	g_autoptr(GRWLockWriterLocker) second G_GNUC_UNUSED =
		one == other ? NULL
			     : g_rw_lock_writer_locker_new(MAX(one, other));

	autounlinked unlinked =
		unlinked_find(backing, new_parent, to.fd, new_name);
	struct record *intent = NULL;
	record_write_value(&intent, RECORD_RENAME, 0,
			   g_variant_new("(t^ayt^ayu)", parent->id, name,
					 new_parent->id, new_name, flags));
	bool renamed = renameat2(from.fd, name, to.fd, new_name, flags) == 0;
	if (renamed)
		nodes_rename(backing->nodes, parent, name, new_parent, new_name,
			     flags & RENAME_EXCHANGE);
	record_drop(&intent);
	return renamed;
}

void backing_add_file(struct backing *backing, struct node *node, int fd)
{
	guard(&backing->lock);
	struct node_files *files = files_locked(node);
	files->open_fds = g_slist_prepend(files->open_fds, GINT_TO_POINTER(fd));
}

void backing_remove_file(struct backing *backing, struct node *node, int fd)
{
	guard(&backing->lock);
	struct node_files *files = node->files;
	files->open_fds = g_slist_remove(files->open_fds, GINT_TO_POINTER(fd));
	tidy_locked(node);
}

bool backing_has_file(struct backing *backing, const struct node *node)
{
	guard(&backing->lock);
	return node->files && node->files->open_fds;
}
