/*
 * The inode table: what the kernel knows by which number, and under which
 * names. A node holds no descriptor, so the table can outgrow RLIMIT_NOFILE;
 * backing.h finds a node's file again through its parent and name.
 *
 * The kernel forgets nodes only when memory is short, so the table itself drops
 * the projected ones that have nothing left to show. Their numbers then give
 * ESTALE, and the kernel looks the path up again.
 *
 * Every function is safe from any thread. The kernel keeps the real nodes that
 * a request names alive until the answer; any other node needs a reference.
 */
#pragma once

#include "fs/inode/projected_file.h"

#include <glib.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

struct nodes;
struct link;

struct node {
	/* These never change. */
	struct nodes *table;
	uint64_t id;
	mode_t type;
	struct projected_file *projected; /* if it began as a projection */

	/* Set once, when the node has a file in the backing. */
	atomic_bool real;
	dev_t dev;
	ino_t ino;

	/* The file's workdir_stamp() when the kernel cached each; or 0. */
	_Atomic uint64_t attributes_stamp;
	_Atomic uint64_t content_stamp;

	/* When the kernel last read a directory's listing afresh. */
	_Atomic int64_t listed;

	/* The table's, under its lock. */
	uint64_t lookups;
	unsigned references; /* names inside it, and nodes_ref() */
	struct link *links;  /* most recently seen first */
	GList age;
	struct record *record;

	/* The backing's, under its lock. */
	struct node_files *files;
};

/* Called with no lock held, just before a node is freed. */
typedef void node_finalizer(struct node *node, void *data);

struct nodes *nodes_new(const struct stat *root, node_finalizer *finalize,
			void *data);
void nodes_free(struct nodes *nodes);

/* Rebuilds a new table from its records. See slots_restore(). */
void nodes_restore(struct nodes *nodes, struct slots *slots);

/* nodes_retire() for each real node that has no name. */
void nodes_retire_nameless(struct nodes *nodes);

/* NULL if the node has been dropped. */
struct node *nodes_get(struct nodes *nodes, uint64_t id);

/* The same, as a reference. */
struct node *nodes_acquire(struct nodes *nodes, uint64_t id);

/*
 * Records that name in parent is the real file st, and counts one lookup of
 * its node. A projected node of that name carries on as this file if that
 * was written from it. Returns NULL if a directory would become its own
 * ancestor.
 */
struct node *nodes_add(struct nodes *nodes, struct node *parent,
		       const char *name, const struct stat *st);

/* The same for a projection. Takes projected, and returns a reference. */
struct node *nodes_add_projected(struct nodes *nodes, struct node *parent,
				 const char *name,
				 struct projected_file *projected);

/* Takes back lookups, and frees the node if nothing else needs it. */
void nodes_forget(struct nodes *nodes, struct node *node, uint64_t lookups);

/* A reference to the node last seen under this name, or NULL. */
struct node *nodes_child(struct nodes *nodes, struct node *parent,
			 const char *name);

/* A reference to the node's directory, and its name there; or NULL. */
struct node *nodes_parent(struct nodes *nodes, const struct node *node,
			  char **name);
struct node *nodes_ref(struct nodes *nodes, struct node *node);
void nodes_unref(struct nodes *nodes, struct node *node);

/* A copy of the name under which the node was last seen, or NULL. */
char *nodes_name(struct nodes *nodes, const struct node *node);
bool nodes_has_name(struct nodes *nodes, const struct node *node);

/*
 * The path from the root, which is "", to name in directory, or to directory
 * itself if name is NULL. NULL if the directory has been deleted.
 */
char *nodes_path(struct nodes *nodes, const struct node *directory,
		 const char *name);

/* Drops a name, if it is node's or node is NULL, and says whether it did. */
bool nodes_unlink(struct nodes *nodes, struct node *parent, const char *name,
		  const struct node *node);

/*
 * For a file that was deleted without the kernel knowing. Its node loses its
 * names, and is not given to the next file that has the same inode number.
 */
void nodes_retire(struct nodes *nodes, struct node *node);

/* Follows a rename. Unless exchange is set, the target loses its name. */
void nodes_rename(struct nodes *nodes, struct node *parent, const char *name,
		  struct node *new_parent, const char *new_name, bool exchange);

/*
 * Fills ids with up to size nodes that were looked up longest ago, as far as
 * the table holds more than limit, and counts them as looked up now.
 */
size_t nodes_surplus(struct nodes *nodes, size_t limit, uint64_t *ids,
		     size_t size);

static inline void node_unref(struct node *node)
{
	nodes_unref(node->table, node);
}

typedef struct node node_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(node_t, node_unref)
