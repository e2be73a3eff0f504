/*
 * A YAML or JSON stream of any length as a run of events, with aliases
 * expanded, in memory that does not grow with the stream.
 */
#pragma once

#include "base/limits.h"

#include <glib.h>
#include <stdbool.h>

enum event_kind {
	EVENT_NULL,
	EVENT_SCALAR,
	EVENT_MAP,
	EVENT_LIST,
	EVENT_END, /* of a map or list; also all there is after a failure */
};

struct event {
	enum event_kind kind;
	const char *text; /* "" unless a scalar; valid until the next event */
};

/* Fills buffer with at least one byte, or returns 0 at the end. May block. */
typedef size_t events_input(void *data, char *buffer, size_t size);

struct events *events_new(events_input *input, void *data,
			  const struct limits *limits);
void events_free(struct events *events);

/* The next event of the first document. */
struct event events_next(struct events *events);

/* Passes over the rest of the value that begins with first. */
void events_skip(struct events *events, struct event first);

/* Ends the stream with an error, which this takes, unless it has one. */
void events_abort(struct events *events, GError *error);

/* Sets CHARTFS_ERROR_CORRUPT or _TOO_LARGE if the stream has failed. */
bool events_check(const struct events *events, GError **error);

typedef struct events events_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(events_t, events_free)
