/* Compares two locks, and shows how they differ. */
#pragma once

#include "fetch/protocol/lockfile.h"

/* old is NULL for an entry that is added, and new for one that is removed. */
struct lock_change {
	const struct lock_entry *key; /* either of the two */
	const struct lock_entry *old;
	const struct lock_entry *new;
};

/* An array of struct lock_change, which borrow from the locks. */
GArray *lock_changes_new(const GPtrArray *old, const GPtrArray *new);

void lock_changes_print(const GArray *changes);
void lock_changes_print_json(const GArray *changes);
