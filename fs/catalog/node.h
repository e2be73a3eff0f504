/* The catalog's inode table. Every function is safe from any thread. */
#pragma once

#include "fs/catalog/slot.h"

struct catalog_nodes;

/* Only lookups changes. A node lives while the kernel has a request on it. */
struct catalog_node {
	uint64_t id;
	char *path;	   /* in the catalog */
	struct slot *slot; /* NULL for a directory above the slots */
	uint64_t generation;
	const char *inner; /* the end of path, inside the slot's tree */
	uint64_t lookups;
	struct record *record;
};

struct catalog_nodes *catalog_nodes_new(void);
void catalog_nodes_free(struct catalog_nodes *nodes);

/* Rebuilds a new table from its records. See slots_restore(). */
void catalog_nodes_restore(struct catalog_nodes *nodes, struct slots *slots);

/* NULL for an unknown number. */
struct catalog_node *catalog_nodes_get(struct catalog_nodes *nodes,
				       uint64_t id);

/*
 * Counts a lookup of path, of which the last inner_length bytes lie in the
 * slot's tree. A new generation gets a new node. slot may be NULL.
 */
struct catalog_node *catalog_nodes_add(struct catalog_nodes *nodes,
				       const char *path, size_t inner_length,
				       struct slot *slot, uint64_t generation);
void catalog_nodes_forget(struct catalog_nodes *nodes, uint64_t id,
			  uint64_t lookups);
