#include "fetch/worker/formats/yaml_stream.h"

#include "base/error.h"
#include "fetch/worker/formats/json_text.h"

#include <inttypes.h>
#include <string.h>
#include <yaml.h>

#define INPUT_SIZE 65536

/* The events of an anchored value, as positions on the tape. */
struct anchor {
	const char *name;
	unsigned depth; /* outside the value */
	unsigned start;
	unsigned end;
};

struct yaml_stream {
	const struct limits *limits;
	yaml_parser_t parser;
	yaml_event_t current;
	unsigned depth;
	GError *error;

	yaml_stream_input *input;
	void *data;
	struct json_text json;
	GString *pending; /* read and not yet parsed, from offset on */
	size_t offset;
	uint64_t unbroken; /* bytes since the last event */

	GArray *tape; /* struct event: all that any anchor covers */
	GStringChunk *texts;
	uint64_t text_size;
	GArray *recording;   /* struct anchor, innermost last */
	GHashTable *anchors; /* name to struct anchor * */
	struct anchor replay;
	uint64_t parsed;
	uint64_t replayed;
};

static const struct event the_end = { EVENT_END, "" };

void yaml_stream_abort(struct yaml_stream *events, GError *error)
{
	if (events->error)
		g_error_free(error);
	else
		events->error = error;
}

static bool within(struct yaml_stream *events, uint64_t amount, uint64_t limit,
		   const char *what, const char *key)
{
	if (amount > limit && !events->error)
		error_set(&events->error, CHARTFS_ERROR_TOO_LARGE,
			  "line %zu: %s the limit %s (%" PRIu64 ")",
			  events->parser.mark.line + 1, what, key, limit);
	return amount <= limit;
}

static void malformed(struct yaml_stream *events, size_t line,
		      const char *problem)
{
	if (!events->error)
		error_set(&events->error, CHARTFS_ERROR_CORRUPT, "line %zu: %s",
			  line + 1, problem);
}

static void refill(struct yaml_stream *events)
{
	char buffer[INPUT_SIZE];
	size_t size;

	g_string_truncate(events->pending, 0);
	events->offset = 0;
	do {
		size = events->input(events->data, buffer, sizeof(buffer));
		json_text_convert(&events->json, buffer, size, events->pending);
	} while (size > 0 && events->pending->len == 0);
}

static int feed_parser(void *data, unsigned char *buffer, size_t size,
		       size_t *given)
{
	struct yaml_stream *events = data;

	if (events->offset == events->pending->len)
		refill(events);
	*given = MIN(size, events->pending->len - events->offset);
	memcpy(buffer, events->pending->str + events->offset, *given);
	events->offset += *given;

	/* libyaml holds a scalar whole, however long it is. */
	bool fits = within(events, events->unbroken,
			   MAX(events->limits->manifest_size, INPUT_SIZE),
			   "a value passes", "manifest-size");
	events->unbroken += *given;
	return fits;
}

struct yaml_stream *yaml_stream_new(yaml_stream_input *input, void *data,
				    const struct limits *limits)
{
	struct yaml_stream *events = g_new0(struct yaml_stream, 1);

	events->limits = limits;
	events->input = input;
	events->data = data;
	events->pending = g_string_new(NULL);
	events->tape = g_array_new(false, false, sizeof(struct event));
	events->texts = g_string_chunk_new(4096);
	events->recording = g_array_new(false, false, sizeof(struct anchor));
	events->anchors =
		g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free);
	if (!yaml_parser_initialize(&events->parser))
		g_error("out of memory");
	yaml_parser_set_input(&events->parser, feed_parser, events);
	return events;
}

void yaml_stream_free(struct yaml_stream *events)
{
	if (!events)
		return;
	yaml_event_delete(&events->current);
	yaml_parser_delete(&events->parser);
	g_string_free(events->pending, true);
	g_array_unref(events->tape);
	g_string_chunk_free(events->texts);
	g_array_unref(events->recording);
	g_hash_table_unref(events->anchors);
	g_clear_error(&events->error);
	g_free(events);
}

static const char *keep_text(struct yaml_stream *events, const char *text)
{
	events->text_size += strlen(text) + 1;
	within(events, events->text_size, events->limits->manifest_size,
	       "the anchored values pass", "manifest-size");
	return g_string_chunk_insert(events->texts, text);
}

static void begin_anchor(struct yaml_stream *events, const yaml_char_t *name)
{
	if (!name)
		return;

	struct anchor anchor = { .name = keep_text(events, (const char *)name),
				 .depth = events->depth,
				 .start = events->tape->len };
	g_array_append_val(events->recording, anchor);
}

static void record(struct yaml_stream *events, struct event event)
{
	event.text = keep_text(events, event.text);
	g_array_append_val(events->tape, event);
	within(events, events->tape->len, events->limits->yaml_nodes,
	       "the anchored values pass", "yaml-nodes");

	unsigned last = events->recording->len - 1;
	struct anchor *anchor =
		&g_array_index(events->recording, struct anchor, last);
	if (anchor->depth == events->depth) {
		anchor->end = events->tape->len;
		g_hash_table_replace(events->anchors, (char *)anchor->name,
				     g_memdup2(anchor, sizeof(*anchor)));
		g_array_remove_index(events->recording, last);
	}
}

/* A long index may have aliases in proportion to its length. */
static struct event replay(struct yaml_stream *events)
{
	events->replayed++;
	within(events, events->replayed - MIN(events->replayed, events->parsed),
	       events->limits->yaml_nodes, "aliases expand past", "yaml-nodes");
	return g_array_index(events->tape, struct event,
			     events->replay.start++);
}

static struct event follow_alias(struct yaml_stream *events)
{
	const struct anchor *anchor = g_hash_table_lookup(
		events->anchors, events->current.data.alias.anchor);

	if (!anchor) {
		malformed(events, events->current.start_mark.line,
			  "an alias has no anchor");
		return the_end;
	}
	events->replay = *anchor;
	return replay(events);
}

static struct event read_scalar(const yaml_event_t *parsed)
{
	const char *text = (const char *)parsed->data.scalar.value;
	size_t length = parsed->data.scalar.length;

	if (parsed->data.scalar.plain_implicit && length <= strlen("null") &&
	    (length == 0 || strcmp(text, "~") == 0 ||
	     g_ascii_strcasecmp(text, "null") == 0))
		return (struct event){ EVENT_NULL, "" };

	/* Cut short at its NUL, it could pass for another name or version. */
	if (parsed->data.scalar.style == YAML_DOUBLE_QUOTED_SCALAR_STYLE &&
	    strlen(text) != length)
		text = "";
	return (struct event){ EVENT_SCALAR, text };
}

static struct event parse(struct yaml_stream *events)
{
	yaml_event_t *current = &events->current;

	do {
		yaml_event_delete(current);
		events->unbroken = 0;
		if (!yaml_parser_parse(&events->parser, current)) {
			malformed(events, events->parser.mark.line,
				  events->parser.problem ?: "not YAML");
			return the_end;
		}
	} while (current->type == YAML_STREAM_START_EVENT ||
		 current->type == YAML_DOCUMENT_START_EVENT);

	events->parsed++;
	switch (current->type) {
	case YAML_ALIAS_EVENT:
		return follow_alias(events);
	case YAML_SCALAR_EVENT:
		begin_anchor(events, current->data.scalar.anchor);
		return read_scalar(current);
	case YAML_MAPPING_START_EVENT:
		begin_anchor(events, current->data.mapping_start.anchor);
		return (struct event){ EVENT_MAP, "" };
	case YAML_SEQUENCE_START_EVENT:
		begin_anchor(events, current->data.sequence_start.anchor);
		return (struct event){ EVENT_LIST, "" };
	default:
		return the_end;
	}
}

struct event yaml_stream_next(struct yaml_stream *events)
{
	if (events->error)
		return the_end;

	struct event event = events->replay.start < events->replay.end
				     ? replay(events)
				     : parse(events);
	if (event.kind == EVENT_MAP || event.kind == EVENT_LIST)
		within(events, ++events->depth, events->limits->yaml_depth,
		       "the nesting passes", "yaml-depth");
	else if (event.kind == EVENT_END && events->depth > 0)
		events->depth--;

	if (events->recording->len > 0 && !events->error)
		record(events, event);
	return events->error ? the_end : event;
}

void yaml_stream_skip(struct yaml_stream *events, struct event first)
{
	unsigned depth = events->depth;

	if (first.kind != EVENT_MAP && first.kind != EVENT_LIST)
		return;
	while (events->depth >= depth && !events->error)
		yaml_stream_next(events);
}

bool yaml_stream_check(const struct yaml_stream *events, GError **error)
{
	if (events->error)
		g_propagate_error(error, g_error_copy(events->error));
	return !events->error;
}
