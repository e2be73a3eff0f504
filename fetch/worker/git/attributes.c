#include "fetch/worker/git/attributes.h"

#include "base/text.h"

#include <fnmatch.h>
#include <string.h>

#define BLANKS " \t\r"
#define MAX_LINE_LENGTH 2048 /* git's own limit */

enum attribute {
	EXPORT_IGNORE,
	TEXT,
	EOL_CRLF,
	ATTRIBUTE_COUNT
};
enum state {
	UNMENTIONED,
	UNSPECIFIED,
	SET,
	UNSET,
	AUTOMATIC
};

static const struct {
	const char *word;
	enum attribute attribute;
	enum state state;
} meanings[] = {
	{ "export-ignore", EXPORT_IGNORE, SET },
	{ "-export-ignore", EXPORT_IGNORE, UNSET },
	{ "!export-ignore", EXPORT_IGNORE, UNSPECIFIED },
	{ "text", TEXT, SET },
	{ "text=auto", TEXT, AUTOMATIC },
	{ "-text", TEXT, UNSET },
	{ "binary", TEXT, UNSET },
	{ "!text", TEXT, UNSPECIFIED },
	{ "eol=crlf", EOL_CRLF, SET },
	{ "eol=lf", EOL_CRLF, UNSET },
	{ "-eol", EOL_CRLF, UNSET },
	{ "!eol", EOL_CRLF, UNSPECIFIED },
};

struct rule {
	char **pattern; /* by component; "**" stands for any number */
	bool directories_only;
	enum state states[ATTRIBUTE_COUNT];
};

struct git_attributes {
	const struct git_attributes *outer;
	unsigned depth; /* of the directory */
	GArray *rules;
};

static void rule_clear(void *data)
{
	g_strfreev(((struct rule *)data)->pattern);
}

/* Cuts the pattern, which may be quoted as in C, off the start of *line. */
static char *take_pattern(const char **line)
{
	const char *start = *line;
	const char *end = start + 1;

	while (*start == '"' && *end && *end != '"')
		end += end[0] == '\\' && end[1] ? 2 : 1;
	if (*start == '"' && *end == '"') {
		g_autofree char *quoted = g_strndup(start + 1, end - start - 1);
		*line = end + 1;
		return g_strcompress(quoted);
	}
	*line += strcspn(start, BLANKS);
	return g_strndup(start, *line - start);
}

static char **split_pattern(const char *pattern)
{
	/* A final "**" is everything inside, but not the directory itself. */
	g_autofree char *whole = g_strconcat(
		strchr(pattern, '/') ? "" : "**/", pattern + (*pattern == '/'),
		g_str_has_suffix(pattern, "/**") ? "/*" : "", NULL);

	return g_strsplit(whole, "/", -1);
}

static void add_rule(GArray *rules, const char *line)
{
	line += strspn(line, BLANKS);
	if (!*line || strchr("#!", *line) || g_str_has_prefix(line, "[attr]") ||
	    strlen(line) >= MAX_LINE_LENGTH)
		return;

	g_autofree char *pattern = take_pattern(&line);
	g_auto(GStrv) words = g_strsplit_set(line, BLANKS, -1);
	struct rule rule = { .directories_only =
				     g_str_has_suffix(pattern, "/") };
	bool matters = false;

	for (char **word = words; *word; word++) {
		for (size_t i = 0; i < G_N_ELEMENTS(meanings); i++) {
			if (!g_str_equal(*word, meanings[i].word))
				continue;
			rule.states[meanings[i].attribute] = meanings[i].state;
			matters = true;
		}
	}
	if (!matters)
		return;

	pattern[strlen(pattern) - rule.directories_only] = '\0';
	rule.pattern = split_pattern(pattern);
	g_array_append_val(rules, rule);
}

struct git_attributes *git_attributes_parse(const struct git_attributes *outer,
					    const char *directory,
					    const char *text)
{
	struct git_attributes *self = g_new(struct git_attributes, 1);
	g_auto(GStrv) parts = g_strsplit(directory, "/", -1);

	self->outer = outer;
	self->depth = g_strv_length(parts);
	self->rules = g_array_new(false, false, sizeof(struct rule));
	g_array_set_clear_func(self->rules, rule_clear);

	text += text_bom_size(text, strlen(text));
	g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
	for (char **line = lines; *line; line++)
		add_rule(self->rules, *line);
	return self;
}

void git_attributes_free(struct git_attributes *rules)
{
	if (!rules)
		return;
	g_array_unref(rules->rules);
	g_free(rules);
}

/* Only the latest "**" is ever reconsidered, which bounds the work. */
static bool matches(char **pattern, char **names)
{
	char **after_stars = NULL;
	char **swallowed = NULL;

	while (*names) {
		if (*pattern && pattern[1] && g_str_equal(*pattern, "**")) {
			after_stars = ++pattern;
			swallowed = names;
		} else if (*pattern && fnmatch(*pattern, *names, 0) == 0) {
			pattern++;
			names++;
		} else if (after_stars) {
			pattern = after_stars;
			names = ++swallowed;
		} else {
			return false;
		}
	}
	return !*pattern;
}

struct attributes git_attributes_of(const struct git_attributes *rules,
				    const char *path, bool is_directory)
{
	enum state states[ATTRIBUTE_COUNT] = { UNMENTIONED };
	g_auto(GStrv) names = rules ? g_strsplit(path, "/", -1) : NULL;

	/* The last line of the innermost file has the last word. */
	for (; rules; rules = rules->outer) {
		for (unsigned i = rules->rules->len; i-- > 0;) {
			const struct rule *rule =
				&g_array_index(rules->rules, struct rule, i);
			if ((rule->directories_only && !is_directory) ||
			    !matches(rule->pattern, names + rules->depth))
				continue;
			for (size_t j = 0; j < ATTRIBUTE_COUNT; j++)
				if (states[j] == UNMENTIONED)
					states[j] = rule->states[j];
		}
	}

	struct attributes result = {
		.export_ignore = states[EXPORT_IGNORE] == SET,
	};
	if (states[EOL_CRLF] == SET && states[TEXT] != UNSET)
		result.line_ends = states[TEXT] == AUTOMATIC
					   ? LINE_ENDS_CRLF_IF_TEXT
					   : LINE_ENDS_CRLF;
	return result;
}

/* git leaves alone what looks binary, and what has carriage returns already. */
static bool is_plain_text(const char *data, size_t size)
{
	size_t printable = 0;
	size_t control = 0;

	for (size_t i = 0; i < size; i++) {
		if (data[i] == '\0' || data[i] == '\r')
			return false;
		if (g_ascii_iscntrl(data[i]) &&
		    !strchr("\n\b\t\f\033", data[i]))
			control++;
		else if (data[i] != '\n')
			printable++;
	}
	return control <= printable / 128;
}

GBytes *git_attributes_convert(GBytes *content, enum line_ends line_ends)
{
	size_t size = 0;
	const char *data = g_bytes_get_data(content, &size);
	if (line_ends == LINE_ENDS_KEPT ||
	    (line_ends == LINE_ENDS_CRLF_IF_TEXT && !is_plain_text(data, size)))
		return g_bytes_ref(content);

	GString *converted = g_string_sized_new(size);
	for (size_t i = 0; i < size; i++) {
		if (data[i] == '\n' && (i == 0 || data[i - 1] != '\r'))
			g_string_append_c(converted, '\r');
		g_string_append_c(converted, data[i]);
	}
	return g_string_free_to_bytes(converted);
}
