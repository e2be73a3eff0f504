/*
 * JSON is YAML but for a few characters, which libyaml refuses: surrogate
 * pairs, and DEL and the C1 controls unescaped. Respelling those lets one
 * streaming parser read an index of either kind.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>

#define JSON_TEXT_LOOKAHEAD (sizeof("\\ud83d\\ude00") - 1)

/* Starts out zeroed. */
struct json_text {
	enum {
		TEXT_UNDECIDED,
		TEXT_JSON,
		TEXT_YAML
	} kind;
	char held[JSON_TEXT_LOOKAHEAD]; /* what needs more input to be judged */
	size_t held_size;
};

/*
 * Appends the next piece of a stream to out; a size of 0 ends the stream. Text
 * that does not open with "{" passes unchanged.
 */
void json_text_convert(struct json_text *state, const char *text, size_t size,
		       GString *out);
