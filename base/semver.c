#include "base/semver.h"

#include <glib.h>
#include <string.h>

#define ORDER(a, b) (((a) > (b)) - ((a) < (b)))

bool semver_scan_number(const char **cursor, uint64_t *out)
{
	const char *start = *cursor;

	for (*out = 0; g_ascii_isdigit(**cursor); ++*cursor)
		if (!g_uint64_checked_mul(out, *out, 10) ||
		    !g_uint64_checked_add(out, *out, **cursor - '0'))
			return false;
	return *cursor != start;
}

/* Reads the dot-separated identifiers that follow marker, if it is there. */
static bool scan_label(const char **cursor, char marker, struct span *out)
{
	*out = (struct span){ *cursor, 0 };
	if (**cursor != marker)
		return true;

	out->start++;
	do {
		const char *part = ++*cursor;
		bool numeric = true;

		for (; g_ascii_isalnum(**cursor) || **cursor == '-'; ++*cursor)
			numeric = numeric && g_ascii_isdigit(**cursor);
		if (*cursor == part)
			return false;
		if (marker == '-' && numeric && *part == '0' &&
		    *cursor - part > 1)
			return false;
	} while (**cursor == '.');
	out->size = *cursor - out->start;
	return true;
}

bool semver_scan_labels(const char **cursor, struct semver *out)
{
	return scan_label(cursor, '-', &out->prerelease) &&
	       scan_label(cursor, '+', &out->build);
}

bool semver_parse(const char *text, struct semver *out)
{
	uint64_t *numbers[] = { &out->major, &out->minor, &out->patch };

	*out = (struct semver){ .loose = *text == 'v' };
	if (out->loose)
		text++;
	for (;; text++) {
		if (text[0] == '0' && g_ascii_isdigit(text[1]))
			out->loose = true;
		if (!semver_scan_number(&text, numbers[out->numbers++]))
			return false;
		if (out->numbers == G_N_ELEMENTS(numbers) || *text != '.')
			break;
	}
	return semver_scan_labels(&text, out) && *text == '\0';
}

/* Removes the first identifier from label. */
static struct span take_identifier(struct span *label)
{
	const char *dot = memchr(label->start, '.', label->size);
	struct span first = *label;

	if (dot)
		first.size = dot - label->start;
	size_t used = first.size + (dot ? 1 : 0);
	label->start += used;
	label->size -= used;
	return first;
}

/* As in Helm, digits that overflow 64 bits count as text. */
static bool identifier_number(struct span identifier, uint64_t *out)
{
	const char *cursor = identifier.start;

	return semver_scan_number(&cursor, out) &&
	       cursor == identifier.start + identifier.size;
}

static int compare_identifiers(struct span a, struct span b)
{
	uint64_t x = 0, y = 0;
	bool a_numeric = identifier_number(a, &x);
	bool b_numeric = identifier_number(b, &y);

	if (a_numeric && b_numeric)
		return ORDER(x, y);
	if (a_numeric || b_numeric)
		return a_numeric ? -1 : 1;

	int order = memcmp(a.start, b.start, MIN(a.size, b.size));
	return order ? ORDER(order, 0) : ORDER(a.size, b.size);
}

int semver_compare_prerelease(struct span a, struct span b)
{
	if (a.size == 0 || b.size == 0)
		return ORDER(a.size == 0, b.size == 0);

	while (a.size > 0 && b.size > 0) {
		int order = compare_identifiers(take_identifier(&a),
						take_identifier(&b));
		if (order)
			return order;
	}
	return ORDER(a.size, b.size);
}

int semver_compare(const struct semver *a, const struct semver *b)
{
	if (a->major != b->major)
		return ORDER(a->major, b->major);
	if (a->minor != b->minor)
		return ORDER(a->minor, b->minor);
	if (a->patch != b->patch)
		return ORDER(a->patch, b->patch);
	return semver_compare_prerelease(a->prerelease, b->prerelease);
}
