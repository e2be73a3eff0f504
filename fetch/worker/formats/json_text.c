#include "fetch/worker/formats/json_text.h"

#include <string.h>

#define ESCAPE_SIZE (sizeof("\\ud83d") - 1)
#define REPLACEMENT "\\ufffd"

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

/* These respell what text starts with, and return how much that was. */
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

static void decide(struct json_text *state, const char *text, size_t size)
{
	static const char preamble[] = " \t\r\n\xef\xbb\xbf";

	for (size_t i = 0; i < size && state->kind == TEXT_UNDECIDED; i++)
		if (!strchr(preamble, text[i]))
			state->kind = text[i] == '{' ? TEXT_JSON : TEXT_YAML;
}

void json_text_convert(struct json_text *state, const char *text, size_t size,
		       GString *out)
{
	decide(state, text, size);
	if (state->kind != TEXT_JSON) {
		g_string_append_len(out, text, (ssize_t)size);
		return;
	}

	g_autoptr(GString) all =
		g_string_new_len(state->held, (ssize_t)state->held_size);
	g_string_append_len(all, text, (ssize_t)size);

	size_t reserve = size > 0 ? JSON_TEXT_LOOKAHEAD : 0;
	size_t done = 0;
	while (all->len - done > reserve)
		done += convert_next(all->str + done, all->len - done, out);

	state->held_size = all->len - done;
	memcpy(state->held, all->str + done, state->held_size);
}
