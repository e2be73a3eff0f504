/* One attempt to fetch what a projection shows, which requests can wait for. */
#pragma once

#include "fetch/client/engine.h"
#include "fetch/protocol/plan.h"
#include "fs/fuse/parking.h"

struct pending_fetch;

/*
 * Gets either charts (struct chart *) or error, both borrowed, before any
 * waiting request is resumed. Must not wait for the engine.
 */
typedef void pending_fetch_callback(GPtrArray *charts, const GError *error,
				    void *data);

/* For one claim of a kustomization, or with claim NULL for a whole Helm plan.
 */
struct pending_fetch *pending_fetch_new(struct parking *parking,
					struct plan *plan,
					const struct chart_decl *decl);
struct pending_fetch *pending_fetch_ref(struct pending_fetch *pending);
void pending_fetch_unref(struct pending_fetch *pending);

/* Never blocks. Calls done exactly once, perhaps before it returns. */
void pending_fetch_start(struct pending_fetch *pending, struct engine *engine,
			 pending_fetch_callback *done, void *data);

/* Opens after done has returned. Lasts as long as the delivery. */
struct latch *pending_fetch_latch(struct pending_fetch *pending);
