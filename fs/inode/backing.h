/*
 * The real files behind the nodes, reached through the descriptor that was
 * opened before mounting and a bounded cache of directory descriptors.
 *
 * Every function is safe from any thread, and takes only real nodes. Failure
 * is -1, NULL or false with errno set; ESTALE means that the node's file is no
 * longer where it was seen, and makes the kernel look its path up again.
 */
#pragma once

#include "fs/inode/node.h"

#include <glib.h>
#include <stdbool.h>
#include <sys/stat.h>

struct backing;

/* root_fd must outlast the backing. */
struct backing *backing_new(int root_fd, GError **error);
void backing_free(struct backing *backing);
struct nodes *backing_nodes(struct backing *backing);

/* nodes_restore(), and then the renames that a crash has kept from the table.
 */
void backing_restore(struct backing *backing, struct slots *slots);

/* An O_PATH descriptor of a node, borrowed to the end of a scope. */
struct borrowed_fd {
	int fd;
	struct backing *backing;
	struct node *node; /* NULL if fd is not cached, and is to be closed */
};

struct borrowed_fd backing_borrow(struct backing *backing, struct node *node);
void borrowed_fd_return(struct borrowed_fd *borrowed);

#define autoborrowed \
	__attribute__((cleanup(borrowed_fd_return))) struct borrowed_fd

/* Opens the node's file, and says how it is now. */
int backing_open(struct backing *backing, struct node *node, int flags,
		 struct stat *st);
bool backing_stat(struct backing *backing, struct node *node, struct stat *st);

/* As nodes_add(), for whatever has that name now. */
struct node *backing_lookup(struct backing *backing, struct node *parent,
			    const char *name, struct stat *st);

/* unlinkat() and renameat2(). A deleted file stays usable through its node. */
bool backing_unlink(struct backing *backing, struct node *parent,
		    const char *name, int flags);
bool backing_rename(struct backing *backing, struct node *parent,
		    const char *name, struct node *new_parent,
		    const char *new_name, unsigned flags);

/*
 * Between these calls the node can be reached through fd, an open file of its
 * own, whatever happens to its names.
 */
void backing_add_file(struct backing *backing, struct node *node, int fd);
void backing_remove_file(struct backing *backing, struct node *node, int fd);

/* Whether the node has such a file now. */
bool backing_has_file(struct backing *backing, const struct node *node);
