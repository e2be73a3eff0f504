#include "fetch/worker/formats/helmignore.h"

#include "base/error.h"
#include "base/path.h"
#include "base/text.h"

#include <string.h>

/* Every rule is tried on every file, so their total length needs a bound. */
#define MAX_RULE_BYTES 65536

struct rule {
	char *pattern;
	bool malformed; /* it matches nothing */
	bool negated;
	bool directories_only;
	bool whole_path; /* else the last component */
};

struct helmignore {
	GArray *rules; /* struct rule */
};

/* A stray byte counts as one character, as in Go. */
static gunichar take_character(const char **text)
{
	gunichar character = g_utf8_get_char_validated(*text, -1);

	if (character > 0x10ffff) {
		++*text;
		return 0xfffd;
	}
	*text = g_utf8_next_char(*text);
	return character;
}

static bool take_bound(const char **pattern, gunichar *bound)
{
	if (!**pattern || strchr("-]", **pattern))
		return false;
	if (**pattern == '\\' && !*++*pattern)
		return false;
	*bound = take_character(pattern);
	return true;
}

/*
 * Tries character on the class that follows a "[". Returns the class's end, or
 * NULL if it is malformed. Unlike in fnmatch(), only "^" negates.
 */
static const char *try_class(const char *pattern, gunichar character,
			     bool *matches)
{
	bool negated = *pattern == '^';
	bool found = false;

	pattern += negated;
	do {
		gunichar low;
		if (!take_bound(&pattern, &low))
			return NULL;

		gunichar high = low;
		if (*pattern == '-') {
			pattern++;
			if (!take_bound(&pattern, &high))
				return NULL;
		}
		found |= low <= character && character <= high;
	} while (*pattern != ']');

	*matches = found != negated;
	return pattern + 1;
}

/* Like try_class(), for any first term of pattern except a star. */
static const char *try_term(const char *pattern, gunichar character,
			    bool *matches)
{
	if (*pattern == '[')
		return try_class(pattern + 1, character, matches);
	if (*pattern == '?') {
		*matches = character != '/';
		return pattern + 1;
	}
	if (*pattern == '\\' && !*++pattern)
		return NULL;
	*matches = take_character(&pattern) == character;
	return pattern;
}

/*
 * Go reads a pattern in parts, from one star to the next. Returns the start of
 * the first part that is malformed, after its star, or NULL.
 */
static const char *find_malformed(const char *pattern)
{
	const char *part = pattern;
	bool matches;

	while (pattern && *pattern) {
		if (*pattern == '*')
			part = pattern + 1;
		pattern = try_term(pattern, 0, &matches);
	}
	return pattern ? NULL : part;
}

/* Go's filepath.Match(), for a pattern that is well formed. */
static bool glob_matches(const char *pattern, const char *text)
{
	const char *after_star = NULL;
	const char *star_end = NULL;

	while (*pattern || *text) {
		bool matches = false;

		if (*pattern == '*') {
			after_star = ++pattern;
			star_end = text;
			continue;
		}
		if (*pattern && *text)
			pattern = try_term(pattern, take_character(&text),
					   &matches);
		if (matches)
			continue;
		if (!after_star || !*star_end || *star_end == '/')
			return false;
		take_character(&star_end);
		pattern = after_star;
		text = star_end;
	}
	return true;
}

/*
 * Helm checks a rule by trying it on "abc". Go stops at the first part that
 * does not match, and so never sees the fault in a rule such as "foo*[".
 */
static bool helm_accepts(const char *line)
{
	const char *fault = find_malformed(line);
	g_autofree char *before = fault ? g_strndup(line, fault - line) : NULL;

	return !fault || (*before && !glob_matches(before, "abc"));
}

/* Changes line. */
static void add_rule(struct helmignore *rules, char *line)
{
	struct rule rule = { .negated = *line == '!' };

	line += rule.negated;
	rule.directories_only = g_str_has_suffix(line, "/");
	if (rule.directories_only)
		line[strlen(line) - 1] = '\0';
	rule.whole_path = strchr(line, '/');
	rule.pattern = g_strdup(line + (*line == '/'));
	rule.malformed = find_malformed(rule.pattern) != NULL;
	g_array_append_val(rules->rules, rule);
}

static bool is_space(const char *text)
{
	gunichar character = take_character(&text);

	return character == '\v' || character == 0x85 ||
	       g_unichar_isspace(character);
}

/* Go's idea of space includes the no-break space that web pages leave. */
static char *trim(char *line)
{
	const char *next = line;
	while (*next && is_space(next))
		take_character(&next);

	char *start = line + (next - line);
	size_t length = 0;
	while (*next) {
		bool space = is_space(next);

		take_character(&next);
		length = space ? length : (size_t)(next - start);
	}
	start[length] = '\0';
	return start;
}

static bool add_lines(struct helmignore *rules, const char *name, char *text,
		      GError **error)
{
	size_t total = 0;

	for (unsigned number = 1; text; number++) {
		char *line = trim(strsep(&text, "\n"));
		if (!*line || *line == '#')
			continue;

		total += strlen(line) + 1;
		if (total > MAX_RULE_BYTES)
			return fail(error, CHARTFS_ERROR_TOO_LARGE,
				    "%s:%u: more than %d bytes of rules", name,
				    number, MAX_RULE_BYTES);
		if (strstr(line, "**"))
			return fail(error, CHARTFS_ERROR_INVALID,
				    "%s:%u: Helm does not allow ** in a rule",
				    name, number);
		if (!helm_accepts(line))
			return fail(error, CHARTFS_ERROR_INVALID,
				    "%s:%u: malformed pattern", name, number);
		add_rule(rules, line);
	}
	return true;
}

static void rule_clear(void *data)
{
	g_free(((struct rule *)data)->pattern);
}

struct helmignore *helmignore_parse(const char *directory, GBytes *bytes,
				    GError **error)
{
	g_autofree char *name = path_child(directory, ".helmignore");
	size_t size = 0;
	const char *data = bytes ? g_bytes_get_data(bytes, &size) : NULL;
	g_autofree char *text = g_strndup(size ? data : "", size);
	if (strlen(text) != size)
		return fail_null(error, CHARTFS_ERROR_INVALID,
				 "%s:1: not UTF-8 text", name);

	g_autoptr(helmignore_t) rules = g_new(struct helmignore, 1);
	char built_in[] = "templates/.?*";
	size_t mark = text_bom_size(text, size);

	rules->rules = g_array_new(false, false, sizeof(struct rule));
	g_array_set_clear_func(rules->rules, rule_clear);
	add_rule(rules, built_in);
	if (!add_lines(rules, name, text + mark, error))
		return NULL;
	return g_steal_pointer(&rules);
}

void helmignore_free(struct helmignore *rules)
{
	if (!rules)
		return;
	g_array_unref(rules->rules);
	g_free(rules);
}

bool helmignore_ignores(const struct helmignore *rules, const char *path,
			bool is_directory)
{
	for (unsigned i = 0; i < rules->rules->len; i++) {
		const struct rule *rule =
			&g_array_index(rules->rules, struct rule, i);
		bool matches =
			!rule->malformed &&
			(is_directory || !rule->directories_only) &&
			glob_matches(rule->pattern,
				     rule->whole_path ? path : path_name(path));

		/* Unlike in git, "!" ignores all that it does not match. */
		if (matches != rule->negated)
			return true;
	}
	return false;
}
