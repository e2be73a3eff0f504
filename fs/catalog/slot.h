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

struct exhibits;
struct exhibit;

struct exhibits *exhibits_new(struct engine *engine, struct parking *parking);
void exhibits_free(struct exhibits *exhibits);

/* A reference to the exhibit at path. NULL if that has only just failed. */
struct exhibit *exhibits_get(struct exhibits *exhibits, const char *path);

/* Lets go of what is idle. Returns whether eviction may now take more. */
bool exhibits_sweep(struct exhibits *exhibits);

struct exhibit *exhibit_ref(struct exhibit *exhibit);
void exhibit_unref(struct exhibit *exhibit);

/* What its path names. Never changes. */
const struct catalog_path *exhibit_subject(const struct exhibit *exhibit);

/* Numbers the content. No other content of any exhibit has the same. */
uint64_t exhibit_edition(struct exhibit *exhibit);

/* Takes or renews a lease. Returns whether the content needs no fetch. */
bool exhibit_lease(struct exhibit *exhibit, pid_t process);

/* Fetches if need be. As parking_wait(), until that has ended. */
void exhibit_await(struct exhibit *exhibit, fuse_req_t req,
		   parking_resume *resume, void *data);

/* A reference to the content of an edition, or NULL with errno set. */
struct shelf *exhibit_shelf(struct exhibit *exhibit, uint64_t edition);

typedef struct exhibit exhibit_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(exhibit_t, exhibit_unref)
