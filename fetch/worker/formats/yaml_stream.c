#include "fetch/worker/formats/yaml_stream.h"

#include "base/error.h"

#include <inttypes.h>
#include <string.h>
#include <yaml.h>

#define INPUT_SIZE 65536
#define ESCAPE_SIZE (sizeof("\\ud83d") - 1)
#define REPLACEMENT "\\ufffd"

enum syntax {
	SYNTAX_UNKNOWN,
	SYNTAX_JSON,
	SYNTAX_YAML,
};

/* The events of an anchored value, as positions among those recorded. */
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
	enum syntax syntax;
	GString *unconverted; /* JSON that may end in the middle of an escape */
	GString *pending;     /* read and not yet parsed, from offset on */
	size_t offset;
	uint64_t since_event; /* bytes read since the last event */

	GArray *recorded; /* struct event: all that any anchor covers */
	GStringChunk *texts;
	uint64_t text_size;
	GArray *recording;   /* struct anchor, innermost last */
	GHashTable *anchors; /* name to struct anchor * */
	struct anchor replay;
	uint64_t parsed;
	uint64_t replayed;
};

static const struct event end_event = { EVENT_END, "" };

void yaml_stream_abort(struct yaml_stream *stream, GError *error)
{
	if (stream->error)
		g_error_free(error);
	else
		stream->error = error;
}

static bool within(struct yaml_stream *stream, uint64_t amount, uint64_t limit,
		   const char *what, const char *key)
{
	if (amount > limit && !stream->error)
		error_set(&stream->error, CHARTFS_ERROR_TOO_LARGE,
			  "line %zu: %s the limit %s (%" PRIu64 ")",
			  stream->parser.mark.line + 1, what, key, limit);
	return amount <= limit;
}

static void malformed(struct yaml_stream *stream, size_t line,
		      const char *problem)
{
	if (!stream->error)
		error_set(&stream->error, CHARTFS_ERROR_CORRUPT, "line %zu: %s",
			  line + 1, problem);
}

/* The value of a \uXXXX escape, or 0. */
static gunichar escaped_unit(const char *text, size_t size)
{
	gunichar unit = 0;

	if (size < ESCAPE_SIZE || text[0] != '\\' || text[1] != 'u')
		return 0;
	for (size_t i = 2; i < ESCAPE_SIZE; i++) {
		if (!g_ascii_isxdigit(text[i]))
			return 0;
		unit = unit << 4 | g_ascii_xdigit_value(text[i]);
	}
	return unit;
}

/* These two convert the start of text, and return the bytes consumed. */
static size_t convert_escape(const char *text, size_t size, GString *out)
{
	gunichar high = escaped_unit(text, size);
	if (high < 0xd800 || high > 0xdfff) {
		g_string_append_len(out, text, (ssize_t)MIN(size, 2));
		return MIN(size, 2);
	}

	gunichar low = escaped_unit(text + ESCAPE_SIZE, size - ESCAPE_SIZE);
	if (high > 0xdbff || low < 0xdc00 || low > 0xdfff) {
		g_string_append(out, REPLACEMENT);
		return ESCAPE_SIZE;
	}
	g_string_append_printf(out, "\\U%08x",
			       0x10000 + ((high & 0x3ff) << 10) +
				       (low & 0x3ff));
	return 2 * ESCAPE_SIZE;
}

static size_t convert_next(const char *text, size_t size, GString *out)
{
	const unsigned char *bytes = (const unsigned char *)text;

	if (bytes[0] == '\\')
		return convert_escape(text, size, out);
	if (bytes[0] == 0x7f) {
		g_string_append(out, "\\x7f");
		return 1;
	}
	if (bytes[0] == 0xc2 && size > 1 && (bytes[1] & 0xe0) == 0x80) {
		g_string_append_printf(out, "\\x%02x", bytes[1]);
		return 2;
	}
	g_string_append_c(out, text[0]);
	return 1;
}

/*
 * Appends input to what libyaml will read; a size of 0 ends the stream. JSON
 * is YAML, except that libyaml refuses surrogate pairs, and DEL and the C1
 * controls unescaped. Those are rewritten, so that one parser reads both.
 */
static void append_input(struct yaml_stream *stream, const char *text,
			 size_t size)
{
	for (size_t i = 0; i < size && stream->syntax == SYNTAX_UNKNOWN; i++)
		if (!strchr(" \t\r\n\xef\xbb\xbf", text[i]))
			stream->syntax =
				text[i] == '{' ? SYNTAX_JSON : SYNTAX_YAML;
	if (stream->syntax != SYNTAX_JSON) {
		g_string_append_len(stream->pending, text, (ssize_t)size);
		return;
	}

	GString *json =
		g_string_append_len(stream->unconverted, text, (ssize_t)size);
	size_t lookahead = size > 0 ? 2 * ESCAPE_SIZE : 0;
	size_t done = 0;
	while (json->len - done > lookahead)
		done += convert_next(json->str + done, json->len - done,
				     stream->pending);
	g_string_erase(json, 0, (ssize_t)done);
}

static void refill(struct yaml_stream *stream)
{
	char buffer[INPUT_SIZE];
	size_t size;

	g_string_truncate(stream->pending, 0);
	stream->offset = 0;
	do {
		size = stream->input(stream->data, buffer, sizeof(buffer));
		append_input(stream, buffer, size);
	} while (size > 0 && stream->pending->len == 0);
}

static int feed_parser(void *data, unsigned char *buffer, size_t size,
		       size_t *given)
{
	struct yaml_stream *stream = data;

	if (stream->offset == stream->pending->len)
		refill(stream);
	*given = MIN(size, stream->pending->len - stream->offset);
	memcpy(buffer, stream->pending->str + stream->offset, *given);
	stream->offset += *given;

	/* libyaml holds a scalar whole, however long it is. */
	bool fits = within(stream, stream->since_event,
			   MAX(stream->limits->manifest_size, INPUT_SIZE),
			   "a value passes", "manifest-size");
	stream->since_event += *given;
	return fits;
}

struct yaml_stream *yaml_stream_new(yaml_stream_input *input, void *data,
				    const struct limits *limits)
{
	struct yaml_stream *stream = g_new0(struct yaml_stream, 1);

	stream->limits = limits;
	stream->input = input;
	stream->data = data;
	stream->pending = g_string_new(NULL);
	stream->unconverted = g_string_new(NULL);
	stream->recorded = g_array_new(false, false, sizeof(struct event));
	stream->texts = g_string_chunk_new(4096);
	stream->recording = g_array_new(false, false, sizeof(struct anchor));
	stream->anchors =
		g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free);
	if (!yaml_parser_initialize(&stream->parser))
		g_error("out of memory");
	yaml_parser_set_input(&stream->parser, feed_parser, stream);
	return stream;
}

void yaml_stream_free(struct yaml_stream *stream)
{
	if (!stream)
		return;
	yaml_event_delete(&stream->current);
	yaml_parser_delete(&stream->parser);
	g_string_free(stream->pending, true);
	g_string_free(stream->unconverted, true);
	g_array_unref(stream->recorded);
	g_string_chunk_free(stream->texts);
	g_array_unref(stream->recording);
	g_hash_table_unref(stream->anchors);
	g_clear_error(&stream->error);
	g_free(stream);
}

static const char *keep_text(struct yaml_stream *stream, const char *text)
{
	stream->text_size += strlen(text) + 1;
	within(stream, stream->text_size, stream->limits->manifest_size,
	       "the anchored values pass", "manifest-size");
	return g_string_chunk_insert(stream->texts, text);
}

static void begin_anchor(struct yaml_stream *stream, const yaml_char_t *name)
{
	if (!name)
		return;

	struct anchor anchor = { .name = keep_text(stream, (const char *)name),
				 .depth = stream->depth,
				 .start = stream->recorded->len };
	g_array_append_val(stream->recording, anchor);
}

static void record(struct yaml_stream *stream, struct event event)
{
	event.text = keep_text(stream, event.text);
	g_array_append_val(stream->recorded, event);
	within(stream, stream->recorded->len, stream->limits->yaml_nodes,
	       "the anchored values pass", "yaml-nodes");

	unsigned last = stream->recording->len - 1;
	struct anchor *anchor =
		&g_array_index(stream->recording, struct anchor, last);
	if (anchor->depth == stream->depth) {
		anchor->end = stream->recorded->len;
		g_hash_table_replace(stream->anchors, (char *)anchor->name,
				     g_memdup2(anchor, sizeof(*anchor)));
		g_array_remove_index(stream->recording, last);
	}
}

/* A long index may have aliases in proportion to its length. */
static struct event replay(struct yaml_stream *stream)
{
	stream->replayed++;
	within(stream, stream->replayed - MIN(stream->replayed, stream->parsed),
	       stream->limits->yaml_nodes, "aliases expand past", "yaml-nodes");
	return g_array_index(stream->recorded, struct event,
			     stream->replay.start++);
}

static struct event follow_alias(struct yaml_stream *stream)
{
	const struct anchor *anchor = g_hash_table_lookup(
		stream->anchors, stream->current.data.alias.anchor);

	if (!anchor) {
		malformed(stream, stream->current.start_mark.line,
			  "an alias has no anchor");
		return end_event;
	}
	stream->replay = *anchor;
	return replay(stream);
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

static struct event parse(struct yaml_stream *stream)
{
	yaml_event_t *current = &stream->current;

	do {
		yaml_event_delete(current);
		stream->since_event = 0;
		if (!yaml_parser_parse(&stream->parser, current)) {
			malformed(stream, stream->parser.mark.line,
				  stream->parser.problem ?: "not YAML");
			return end_event;
		}
	} while (current->type == YAML_STREAM_START_EVENT ||
		 current->type == YAML_DOCUMENT_START_EVENT);

	stream->parsed++;
	switch (current->type) {
	case YAML_ALIAS_EVENT:
		return follow_alias(stream);
	case YAML_SCALAR_EVENT:
		begin_anchor(stream, current->data.scalar.anchor);
		return read_scalar(current);
	case YAML_MAPPING_START_EVENT:
		begin_anchor(stream, current->data.mapping_start.anchor);
		return (struct event){ EVENT_MAP, "" };
	case YAML_SEQUENCE_START_EVENT:
		begin_anchor(stream, current->data.sequence_start.anchor);
		return (struct event){ EVENT_LIST, "" };
	default:
		return end_event;
	}
}

struct event yaml_stream_next(struct yaml_stream *stream)
{
	if (stream->error)
		return end_event;

	struct event event = stream->replay.start < stream->replay.end
				     ? replay(stream)
				     : parse(stream);
	if (event.kind == EVENT_MAP || event.kind == EVENT_LIST)
		within(stream, ++stream->depth, stream->limits->yaml_depth,
		       "the nesting passes", "yaml-depth");
	else if (event.kind == EVENT_END && stream->depth > 0)
		stream->depth--;

	if (stream->recording->len > 0 && !stream->error)
		record(stream, event);
	return stream->error ? end_event : event;
}

void yaml_stream_skip(struct yaml_stream *stream, struct event first)
{
	unsigned depth = stream->depth;

	if (first.kind != EVENT_MAP && first.kind != EVENT_LIST)
		return;
	while (stream->depth >= depth && !stream->error)
		yaml_stream_next(stream);
}

bool yaml_stream_check(const struct yaml_stream *stream, GError **error)
{
	if (stream->error)
		g_propagate_error(error, g_error_copy(stream->error));
	return !stream->error;
}
