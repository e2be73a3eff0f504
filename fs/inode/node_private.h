/*
 * What the two files behind node.h share. node.c has the table, and
 * node_records.c saves and restores it. The caller of each function here holds
 * the table's lock.
 */
#pragma once

#include "fs/inode/node.h"

/* One name of a node. It holds a reference to the parent. */
struct link {
	struct node *parent;
	const char *name; /* allocated with the link */
	struct node *node;
	struct link *next;
	struct record *record;
};

struct nodes {
	node_finalizer *finalize;
	void *data;

	GMutex lock; /* guards what follows, and the table's part of a node */
	GHashTable *by_id;
	GHashTable *by_file; /* the real nodes, by device and inode */
	GHashTable *links;
	GQueue by_age;
	GSList *unused; /* out of the table, and to be freed by nodes_unlock()
			 */
	/* Of lost names. nodes_unlock() drops them, once a new name has its
	 * own. */
	GSList *old_records;
	unsigned
		newly_projected; /* nodes, since empty ones were last dropped */
};

/* --- node.c --- */

/* Frees what has become unused, after it has dropped the lock. */
void nodes_unlock(struct nodes *nodes);

struct node *node_new_locked(struct nodes *nodes, uint64_t id, mode_t mode);
void node_make_real_locked(struct node *node, dev_t dev, ino_t ino);

/* Whether node is ancestor, or lies below it. */
bool node_is_within(const struct node *node, const struct node *ancestor);

/* Gives node the name, taking it from any other. Records nothing. */
struct link *node_link_locked(struct node *parent, const char *name,
			      struct node *node);

/* --- node_records.c --- */

/* Call this after any change to the node's file or its count of lookups. */
void node_save(struct node *node);

void link_save(struct link *link);
