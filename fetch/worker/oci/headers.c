#include "fetch/worker/oci/headers.h"

#include <stdbool.h>
#include <string.h>

static void skip(const char **cursor, const char *characters)
{
	*cursor += strspn(*cursor, characters);
}

static char *read_until(const char **cursor, const char *ends)
{
	size_t length = strcspn(*cursor, ends);

	*cursor += length;
	return g_strndup(*cursor - length, length);
}

/* Reads "= value" or "= \"value\"". Returns NULL if no "=" comes next. */
static char *read_value(const char **cursor)
{
	skip(cursor, " \t");
	if (**cursor != '=')
		return NULL;
	(*cursor)++;
	skip(cursor, " \t");
	if (**cursor != '"')
		return read_until(cursor, " \t,;");

	GString *value = g_string_new(NULL);
	const char *c = *cursor + 1;
	for (; *c && *c != '"'; c++) {
		if (*c == '\\' && c[1])
			c++;
		g_string_append_c(value, *c);
	}
	*cursor = *c ? c + 1 : c;
	return g_string_free(value, false);
}

static bool is_word(const char *text, const char *word)
{
	return g_ascii_strcasecmp(text, word) == 0;
}

static char **parameter(struct challenge *challenge, const char *name)
{
	if (is_word(name, "realm"))
		return &challenge->realm;
	if (is_word(name, "service"))
		return &challenge->service;
	return is_word(name, "scope") ? &challenge->scope : NULL;
}

struct challenge headers_challenge(const char *value)
{
	struct challenge challenge = { 0 };
	const char *cursor = value ? value : "";

	/*
	 * Commas separate challenges and parameters; only a parameter has "=".
	 */
	for (skip(&cursor, " \t,;"); *cursor; skip(&cursor, " \t,;")) {
		g_autofree char *name = read_until(&cursor, " \t,;=");
		g_autofree char *text = read_value(&cursor);
		char **field = parameter(&challenge, name);

		if (challenge.scheme == CHALLENGE_BEARER) {
			if (!text)
				break;
			if (field && !*field)
				*field = g_steal_pointer(&text);
		} else if (!text && is_word(name, "Bearer")) {
			challenge.scheme = CHALLENGE_BEARER;
		} else if (!text && is_word(name, "Basic")) {
			challenge.scheme = CHALLENGE_BASIC;
		}
	}
	return challenge;
}

void challenge_clear(struct challenge *challenge)
{
	g_free(challenge->realm);
	g_free(challenge->service);
	g_free(challenge->scope);
}

/* Reads a link's parameters, and says whether they make it the next page. */
static bool read_relation(const char **cursor)
{
	bool next = true; /* Helm follows a link that has no relation. */

	for (skip(cursor, " \t;"); **cursor && **cursor != ',';
	     skip(cursor, " \t;")) {
		g_autofree char *name = read_until(cursor, " \t,;=");
		g_autofree char *text = read_value(cursor);
		if (text && is_word(name, "rel"))
			next = is_word(text, "next");
	}
	return next;
}

char *headers_next_link(const char *value)
{
	for (const char *cursor = value ? strchr(value, '<') : NULL; cursor;
	     cursor = strchr(cursor, '<')) {
		cursor++;
		g_autofree char *target = read_until(&cursor, ">");
		if (!*cursor)
			return NULL;
		cursor++;
		if (read_relation(&cursor))
			return g_steal_pointer(&target);
	}
	return NULL;
}
