/* The catalog's inode table. Every function is safe from any thread. */
#pragma once

#include "fs/catalog/slot.h"

struct spots;

/* All but lookups never change. The kernel keeps those it asks about alive. */
struct spot {
	uint64_t id;
	char *path;		 /* in the catalog */
	struct exhibit *exhibit; /* NULL for a directory on the way to one */
	uint64_t edition;
	const char *inner; /* the end of path that lies on the shelf */
	uint64_t lookups;
};

struct spots *spots_new(unsigned incarnation);
void spots_free(struct spots *spots);

/* NULL if the number is an earlier incarnation's. */
struct spot *spots_get(struct spots *spots, uint64_t id);

/*
 * Counts a lookup of path, of which the last inner_length bytes lie on the
 * shelf. Another edition gets another spot. exhibit may be NULL.
 */
struct spot *spots_add(struct spots *spots, const char *path,
		       size_t inner_length, struct exhibit *exhibit,
		       uint64_t edition);
void spots_forget(struct spots *spots, uint64_t id, uint64_t lookups);
