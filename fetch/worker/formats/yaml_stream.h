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
typedef size_t yaml_stream_input(void *data, char *buffer, size_t size);

struct yaml_stream *yaml_stream_new(yaml_stream_input *input, void *data,
				    const struct limits *limits);
void yaml_stream_free(struct yaml_stream *stream);

/* The next event of the first document. */
struct event yaml_stream_next(struct yaml_stream *stream);

/* Passes over the rest of the value that begins with first. */
void yaml_stream_skip(struct yaml_stream *stream, struct event first);

/* Ends the stream with an error, which this takes, unless it has one. */
void yaml_stream_abort(struct yaml_stream *stream, GError *error);

/* Sets CHARTFS_ERROR_CORRUPT or _TOO_LARGE if the stream has failed. */
bool yaml_stream_check(const struct yaml_stream *stream, GError **error);

typedef struct yaml_stream yaml_stream_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(yaml_stream_t, yaml_stream_free)
