/*
 * One chart or revision that a path of the catalog names. As with a binding,
 * its content stays as it is while any lease lasts, and is confirmed for the
 * first user after that.
 *
 * Every function is safe from any thread, and none blocks.
 */
#pragma once

#include "fetch/client/engine.h"
#include "fs/catalog/path.h"
#include "fs/catalog/tree.h"
#include "fs/fuse/parking.h"

struct catalog_slots;
struct catalog_slot;

struct catalog_slots *catalog_slots_new(struct engine *engine,
					struct parking *parking);
void catalog_slots_free(struct catalog_slots *slots);

/* A reference to the exhibit at path. NULL if that has only just failed. */
struct catalog_slot *catalog_slots_get(struct catalog_slots *slots,
				       const char *path);

/* Lets go of what is idle. Returns whether eviction may now take more. */
bool catalog_slots_sweep(struct catalog_slots *slots);

struct catalog_slot *catalog_slot_ref(struct catalog_slot *slot);
void catalog_slot_unref(struct catalog_slot *slot);

/* What its path names. Never changes. */
const struct catalog_path *
catalog_slot_subject(const struct catalog_slot *slot);

/* Numbers the content. No other content of any exhibit has the same. */
uint64_t catalog_slot_generation(struct catalog_slot *slot);

/* Takes or renews a lease. Returns whether the content needs no fetch. */
bool catalog_slot_add_reader(struct catalog_slot *slot, pid_t process);

/* Fetches if need be. As parking_wait(), until that has ended. */
void catalog_slot_await(struct catalog_slot *slot, fuse_req_t req,
			parking_resume *resume, void *data);

/* A reference to the content of an edition, or NULL with errno set. */
struct file_tree *catalog_slot_tree(struct catalog_slot *slot,
				    uint64_t generation);

typedef struct catalog_slot catalog_slot_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(catalog_slot_t, catalog_slot_unref)
