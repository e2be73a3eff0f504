/*
 * What a projected path shows: the chart of one claim of a kustomization, or
 * all the archives of a Helm chart.
 *
 * While any lease on a binding lasts, its content stays as it is. The first
 * user after that has it confirmed, which is usually a cache hit.
 *
 * Every function is safe from any thread, and none blocks.
 */
#pragma once

#include "fetch/client/engine.h"
#include "fetch/protocol/plan.h"
#include "fs/fuse/parking.h"
#include "fs/fuse/readers.h"

struct bindings;
struct binding;

struct bindings *bindings_new(struct engine *engine, struct parking *parking);
void bindings_free(struct bindings *bindings);

/*
 * A reference to the binding of path for claim, or with claim NULL for a whole
 * Helm plan. NULL while a failure to fetch the same is held against path.
 */
struct binding *bindings_get(struct bindings *bindings, const char *path,
			     struct plan *plan, const struct claim *claim);

/* Whether bindings_get() would return NULL for a kustomization's claim. */
bool bindings_is_held(struct bindings *bindings, const char *path,
		      const struct claim *claim);

/* Whether somebody has been served claim's chart at path. */
bool bindings_is_served(struct bindings *bindings, const char *path,
			const struct claim *claim);

/* Ends the holds at and below a path that has been deleted. */
void bindings_forgive(struct bindings *bindings, const char *path);

/* Lets go of what is idle. Returns whether eviction may now take more. */
bool bindings_sweep(struct bindings *bindings);

struct binding *binding_ref(struct binding *binding);
void binding_unref(struct binding *binding);

/* Numbers the content. No other content of any binding has the same. */
uint64_t binding_edition(struct binding *binding);

/* Takes or renews a lease. Returns whether the content needs no fetch. */
bool binding_lease(struct binding *binding, pid_t process);

/* Takes a lease on the content as it stands, without having it confirmed. */
void binding_keep(struct binding *binding, pid_t process);

/* Starts the fetch, if one is needed and none is under way; says if it did. */
bool binding_fetch(struct binding *binding);

/* As parking_wait(), until no fetch is under way. */
void binding_wait(struct binding *binding, fuse_req_t req,
		  parking_resume *resume, void *data, GDestroyNotify destroy);

/* Whether its fetch failed. */
bool binding_has_failed(struct binding *binding);

/*
 * A reference to the charts (struct chart *), which count as served. NULL if
 * there are none yet, or none of that edition any more.
 */
GPtrArray *binding_charts(struct binding *binding, uint64_t edition);

/* Counts open files, which keep the charts from being evicted. */
void binding_count_readers(struct binding *binding, int change);

typedef struct binding binding_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(binding_t, binding_unref)
