/*
 * What the render cache has done, and why the latest renders that it did not
 * keep were not kept. No record holds a value or any part of a render.
 */
#pragma once

#include <glib.h>
#include <jansson.h>

enum render_event {
	RENDER_HIT,
	RENDER_MISS,
	RENDER_NOT_KEPT,
	RENDER_CHECK,
	RENDER_MISMATCH,
	RENDER_EVENT_COUNT,
};

/* The name of the event's counter, such as "not_kept". */
const char *render_event_name(enum render_event event);

/*
 * Counts an event in the cache at that path, if it can be written. chart is ""
 * if its name is not known, and reason may be NULL.
 */
void render_records_add(const char *cache, enum render_event event,
			const char *chart, const char *reason);

/*
 * An object with a member for each counter that is not 0, and "reasons": the
 * latest first, each with "chart", "reason" and "time". Creates nothing.
 */
json_t *render_records_read(const char *cache, GError **error);
