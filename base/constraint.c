#include "base/constraint.h"

#include "base/error.h"
#include "base/log.h"

#include <string.h>

#define CONSTRAINT_MAX_LENGTH 1024

/* What Go's regular expressions mean by \s. */
#define SPACES " \t\n\f\r"

/* Where a term's version stops being exact. */
enum wildcard {
	WILD_MAJOR,
	WILD_MINOR,
	WILD_PATCH,
	WILD_NONE,
};

struct term;
typedef bool comparison(const struct term *term, const struct semver *version);

struct term {
	comparison *holds;
	struct semver floor; /* with wildcards as zero */
	enum wildcard wildcard;
	bool ends_group;
};

struct constraint {
	char *text; /* which the terms point into */
	GArray *terms;
};

static bool at_least(const struct term *term, const struct semver *version)
{
	return semver_compare(version, &term->floor) >= 0;
}

static bool below(const struct term *term, const struct semver *version)
{
	return !at_least(term, version);
}

static bool above(const struct term *term, const struct semver *version)
{
	const struct semver *floor = &term->floor;

	if (version->major == floor->major && term->wildcard == WILD_MINOR)
		return false;
	if (version->major == floor->major && term->wildcard == WILD_PATCH)
		return version->minor > floor->minor;
	return semver_compare(version, floor) > 0;
}

static bool at_most(const struct term *term, const struct semver *version)
{
	const struct semver *floor = &term->floor;

	if (term->wildcard == WILD_NONE)
		return semver_compare(version, floor) <= 0;
	if (version->major != floor->major)
		return version->major < floor->major;
	return term->wildcard == WILD_MINOR || version->minor <= floor->minor;
}

static bool tilde(const struct term *term, const struct semver *version)
{
	const struct semver *floor = &term->floor;
	bool zero = !floor->major && !floor->minor && !floor->patch;

	if (below(term, version))
		return false;
	/* "~0.0.0" is as open as "*", though "~0.0" is not. */
	if (term->wildcard == WILD_MAJOR ||
	    (zero && term->wildcard == WILD_NONE))
		return true;
	return version->major == floor->major &&
	       (term->wildcard == WILD_MINOR || version->minor == floor->minor);
}

static bool caret(const struct term *term, const struct semver *version)
{
	const struct semver *floor = &term->floor;

	if (below(term, version) || version->major != floor->major)
		return false;
	if (floor->major > 0 || term->wildcard == WILD_MINOR)
		return true;
	if (version->minor != floor->minor)
		return false;
	return floor->minor > 0 || term->wildcard == WILD_PATCH ||
	       version->patch == floor->patch;
}

static bool equal(const struct term *term, const struct semver *version)
{
	if (term->wildcard != WILD_NONE)
		return tilde(term, version);
	return semver_compare(version, &term->floor) == 0;
}

static bool unequal(const struct term *term, const struct semver *version)
{
	const struct semver *floor = &term->floor;

	if (term->wildcard == WILD_MINOR)
		return version->major != floor->major;
	if (term->wildcard == WILD_PATCH)
		return version->major != floor->major ||
		       version->minor != floor->minor ||
		       semver_compare_prerelease(version->prerelease,
						 floor->prerelease) != 0;
	return semver_compare(version, floor) != 0;
}

static comparison *scan_operator(const char **cursor)
{
	/* Longest first. */
	static const struct {
		const char *text;
		comparison *holds;
	} operators[] = {
		{ "!=", unequal }, { ">=", at_least }, { "=>", at_least },
		{ "<=", at_most }, { "=<", at_most },  { "~>", tilde },
		{ "=", equal },	   { ">", above },     { "<", below },
		{ "~", tilde },	   { "^", caret },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(operators); i++) {
		if (g_str_has_prefix(*cursor, operators[i].text)) {
			*cursor += strlen(operators[i].text);
			return operators[i].holds;
		}
	}
	return equal;
}

static bool scan_floor(const char **cursor, struct term *term)
{
	uint64_t *numbers[] = { &term->floor.major, &term->floor.minor,
				&term->floor.patch };
	size_t exact = 0;

	if (**cursor == 'v')
		++*cursor;
	for (size_t i = 0;; i++, ++*cursor) {
		size_t size = strspn(*cursor, "0123456789xX*");
		const char *end = *cursor + size;
		bool wild = size == 1 && !g_ascii_isdigit(**cursor);

		if (size == 0)
			return false;
		/* Whatever follows a wildcard is ignored. */
		if (exact == i && !wild &&
		    (!semver_scan_number(cursor, numbers[exact++]) ||
		     *cursor != end))
			return false;
		*cursor = end;
		if (i + 1 == G_N_ELEMENTS(numbers) || **cursor != '.')
			break;
	}
	term->wildcard = (enum wildcard)exact;
	return semver_scan_labels(cursor, &term->floor);
}

static bool scan_terms(const char *cursor, GArray *terms)
{
	for (;;) {
		struct term term = { 0 };

		cursor += strspn(cursor, SPACES);
		term.holds = scan_operator(&cursor);
		cursor += strspn(cursor, SPACES);
		if (!scan_floor(&cursor, &term))
			return false;

		size_t gap = strspn(cursor, SPACES);
		cursor += gap;
		term.ends_group = !*cursor || g_str_has_prefix(cursor, "||");
		g_array_append_val(terms, term);

		if (!*cursor)
			return true;
		if (term.ends_group)
			cursor += strlen("||");
		else if (*cursor == ',')
			cursor++;
		else if (gap == 0)
			return false;
	}
}

#define PART "[0-9xX*|]++"
#define LABEL "[0-9A-Za-z-]++(?:\\.[0-9A-Za-z-]++)*+"
#define BOUND "(v?" PART "(?:\\." PART "){0,2}(?:-" LABEL ")?(?:\\+" LABEL ")?)"

/*
 * Helm rewrites "A - B" as text before it parses anything. Doing the same
 * keeps the consequences: a range swallows the space before it, for one.
 */
static char *rewrite_ranges(const char *text)
{
	if (!strpbrk(text, SPACES) || !strchr(text, '-'))
		return g_strdup(text);

	g_autoptr(GRegex) range =
		g_regex_new("\\s*+" BOUND "\\s++-\\s++" BOUND "\\s*+",
			    G_REGEX_RAW, G_REGEX_MATCH_DEFAULT, NULL);
	return g_regex_replace(range, text, -1, 0, ">= \\1, <= \\2 ",
			       G_REGEX_MATCH_DEFAULT, NULL);
}

struct constraint *constraint_parse(const char *text, GError **error)
{
	if (strlen(text) > CONSTRAINT_MAX_LENGTH)
		return fail_null(error, CHARTFS_ERROR_INVALID,
				 "a version constraint is longer than %d bytes",
				 CONSTRAINT_MAX_LENGTH);

	g_autoptr(constraint_t) constraint = g_new0(struct constraint, 1);
	constraint->terms = g_array_new(false, false, sizeof(struct term));
	if (g_str_is_ascii(text))
		constraint->text = rewrite_ranges(text);
	if (!constraint->text ||
	    !scan_terms(constraint->text, constraint->terms)) {
		g_autofree char *shown = log_printable(text);
		return fail_null(error, CHARTFS_ERROR_INVALID,
				 "\"%s\" is not a version or a constraint",
				 shown);
	}
	return g_steal_pointer(&constraint);
}

void constraint_free(struct constraint *constraint)
{
	if (!constraint)
		return;
	g_array_unref(constraint->terms);
	g_free(constraint->text);
	g_free(constraint);
}

bool constraint_admits(const struct constraint *constraint,
		       const struct semver *version)
{
	bool all_hold = true;
	bool takes_prereleases = false;

	for (unsigned i = 0; i < constraint->terms->len; i++) {
		const struct term *term =
			&g_array_index(constraint->terms, struct term, i);

		all_hold = all_hold && term->holds(term, version);
		/* One term lets the whole group take them, of any version. */
		if (term->floor.prerelease.size > 0)
			takes_prereleases = true;
		if (!term->ends_group)
			continue;
		if (all_hold &&
		    (takes_prereleases || version->prerelease.size == 0))
			return true;
		all_hold = true;
		takes_prereleases = false;
	}
	return false;
}
