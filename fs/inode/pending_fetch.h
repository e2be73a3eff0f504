/* One attempt to fetch what a projection shows, which requests can wait for. */
#pragma once

#include "fetch/client/engine.h"
#include "fetch/protocol/plan.h"
#include "fs/fuse/parking.h"

struct delivery;

/*
 * Gets either charts (struct chart *) or error, both borrowed, before any
 * waiting request is resumed. Must not wait for the engine.
 */
typedef void delivery_callback(GPtrArray *charts, const GError *error,
			       void *data);

/* For one claim of a kustomization, or with claim NULL for a whole Helm plan.
 */
struct delivery *delivery_new(struct parking *parking, struct plan *plan,
			      const struct claim *claim);
struct delivery *delivery_ref(struct delivery *delivery);
void delivery_unref(struct delivery *delivery);

/* Never blocks. Calls done exactly once, perhaps before it returns. */
void delivery_start(struct delivery *delivery, struct engine *engine,
		    delivery_callback *done, void *data);

/* Opens after done has returned. Lasts as long as the delivery. */
struct latch *delivery_latch(struct delivery *delivery);
