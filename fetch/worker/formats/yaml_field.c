#include "fetch/worker/formats/yaml_field.h"

#include "base/error.h"
#include "fetch/worker/formats/yaml_tree.h"

#include <string.h>

/* A date, with or without a time; or a number in base 60. */
#define TIME_PATTERN                                  \
	"^(\\d{4}-\\d\\d?-\\d\\d?([Tt ]\\d\\d?:.*)?|" \
	"[-+]?\\d[\\d_]*(:[0-5]?\\d)+(\\.[\\d_]*)?)$"

/* Whether YAML would read text, left bare, as anything but a string. */
static bool looks_typed(const char *text)
{
	const struct value bare = { VALUE_SCALAR, .text = (char *)text };

	return value_scalar_type(&bare) != SCALAR_STRING ||
	       g_strv_contains(WORDS("", "~", "null", "Null", "NULL", "<<"),
			       text) ||
	       g_regex_match_simple(TIME_PATTERN, text, 0, 0);
}

static bool needs_escape(gunichar c)
{
	return c < ' ' || (c >= 0x7f && c < 0xa0) || c == 0x2028 ||
	       c == 0x2029 || c == 0xfeff || c > 0xfffd;
}

static bool has_escapes(const char *text)
{
	for (; *text; text = g_utf8_next_char(text))
		if (needs_escape(g_utf8_get_char(text)))
			return true;
	return false;
}

/* Whether YAML would take a part of text, left bare, for its own syntax. */
static bool has_syntax(const char *text)
{
	return strchr("!\"#%&'*,>@[]`{|} ", text[0]) ||
	       (strchr("-?", text[0]) && (!text[1] || text[1] == ' ')) ||
	       g_str_has_prefix(text, "---") || g_str_has_prefix(text, "...") ||
	       g_str_has_suffix(text, ":") || g_str_has_suffix(text, " ") ||
	       strstr(text, ": ") || strstr(text, " #");
}

static void append_double_quoted(GString *out, const char *text)
{
	g_string_append_c(out, '"');
	for (; *text; text = g_utf8_next_char(text)) {
		gunichar c = g_utf8_get_char(text);

		if (c == '"' || c == '\\')
			g_string_append_c(out, '\\');
		if (needs_escape(c))
			g_string_append_printf(out, "\\U%08X", c);
		else
			g_string_append_unichar(out, c);
	}
	g_string_append_c(out, '"');
}

static void append_single_quoted(GString *out, const char *text)
{
	g_autoptr(GString) quoted = g_string_new(text);

	g_string_replace(quoted, "'", "''", 0);
	g_string_append_printf(out, "'%s'", quoted->str);
}

bool yaml_field_append(GString *out, const char *key, const char *value,
		       GError **error)
{
	const char *text = value ?: "";
	if (!g_utf8_validate(text, -1, NULL))
		return fail(error, CHARTFS_ERROR_INVALID,
			    "a value to write is not UTF-8");

	g_string_append(out, key);
	if (looks_typed(text) || has_escapes(text))
		append_double_quoted(out, text);
	else if (has_syntax(text))
		append_single_quoted(out, text);
	else
		g_string_append(out, text);
	g_string_append_c(out, '\n');
	return true;
}
