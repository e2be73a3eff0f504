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

struct chart_slots;
struct chart_slot;

struct chart_slots *chart_slots_new(struct engine *engine,
				    struct parking *parking);
void chart_slots_free(struct chart_slots *slots);

/*
 * A reference to the binding of path for claim, or with claim NULL for a whole
 * Helm plan. NULL while a failure to fetch the same is held against path.
 */
struct chart_slot *chart_slots_get(struct chart_slots *slots, const char *path,
				   struct plan *plan,
				   const struct chart_decl *decl);

/* Whether chart_slots_get() would return NULL for a kustomization's claim. */
bool chart_slots_is_backing_off(struct chart_slots *slots, const char *path,
				const struct chart_decl *decl);

/* Whether somebody has been served claim's chart at path. */
bool chart_slots_is_served(struct chart_slots *slots, const char *path,
			   const struct chart_decl *decl);

/* Ends the holds at and below a path that has been deleted. */
void chart_slots_clear_backoff(struct chart_slots *slots, const char *path);

/* Lets go of what is idle. Returns whether eviction may now take more. */
bool chart_slots_sweep(struct chart_slots *slots);

struct chart_slot *chart_slot_ref(struct chart_slot *slot);
void chart_slot_unref(struct chart_slot *slot);

/* Numbers the content. No other content of any binding has the same. */
uint64_t chart_slot_generation(struct chart_slot *slot);

/* Takes or renews a lease. Returns whether the content needs no fetch. */
bool chart_slot_add_reader(struct chart_slot *slot, pid_t process);

/* Takes a lease on the content as it stands, without having it confirmed. */
void chart_slot_keep(struct chart_slot *slot, pid_t process);

/* Starts the fetch, if one is needed and none is under way; says if it did. */
bool chart_slot_fetch(struct chart_slot *slot);

/* As parking_wait(), until no fetch is under way. */
void chart_slot_wait(struct chart_slot *slot, fuse_req_t req,
		     parking_resume *resume, void *data,
		     GDestroyNotify destroy);

/* Whether its fetch failed. */
bool chart_slot_has_failed(struct chart_slot *slot);

/*
 * A reference to the charts (struct chart *), which count as served. NULL if
 * there are none yet, or none of that edition any more.
 */
GPtrArray *chart_slot_charts(struct chart_slot *slot, uint64_t generation);

/* Counts open files, which keep the charts from being evicted. */
void chart_slot_count_open_files(struct chart_slot *slot, int change);

typedef struct chart_slot chart_slot_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(chart_slot_t, chart_slot_unref)
