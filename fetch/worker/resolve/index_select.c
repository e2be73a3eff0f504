#include "fetch/worker/resolve/index_select.h"

#include "base/error.h"
#include "base/version.h"
#include "fetch/worker/resolve/index_order.h"

#include <string.h>

static const struct index_entry *entry_at(const GArray *entries, unsigned i)
{
	return &g_array_index(entries, struct index_entry, i);
}

/* Helm passes over an entry without a URL, except in a pull, which fails. */
static bool is_eligible(const struct request *request,
			const struct index_entry *entry, bool are_tags)
{
	return are_tags || request->selection == SELECT_PULL || *entry->url;
}

/* Whether only Helm's sort decides between a version and the selected one. */
static bool is_tied(const struct request *request, const char *selected,
		    const char *version)
{
	if (request->selection == SELECT_PULL) {
		if (g_strcmp0(request->version, selected) == 0)
			return strcmp(version, selected) == 0;
	} else if (version_is_pinned(request->version)) {
		/* Unlike Helm, we prefer the build that a dependency names. */
		const char *build = strchr(request->version, '+');

		if (build && g_str_has_suffix(selected, build) &&
		    !g_str_has_suffix(version, build))
			return false;
	}
	return version_compare(version, selected) == 0;
}

static bool is_same_archive(const struct index_entry *a,
			    const struct index_entry *b)
{
	if (a == b || (*a->digest && strcmp(a->digest, b->digest) == 0))
		return true;
	return *a->url && strcmp(a->url, INDEX_URL_WITHHELD) != 0 &&
	       strcmp(a->url, b->url) == 0;
}

static const struct index_entry *break_tie(const struct request *request,
					   const GArray *entries, bool are_tags,
					   const struct index_entry *selected,
					   GError **error)
{
	g_autofree const char **versions = g_new(const char *, entries->len);
	g_autofree bool *tied = g_new(bool, entries->len);
	unsigned count = 0;
	bool differ = false;

	for (unsigned i = 0; i < entries->len; i++) {
		const struct index_entry *entry = entry_at(entries, i);

		versions[i] = entry->version;
		tied[i] = is_eligible(request, entry, are_tags) &&
			  is_tied(request, selected->version, entry->version);
		count += tied[i];
		differ |= tied[i] && !is_same_archive(selected, entry);
	}
	if (count == 1)
		return selected;

	int first = index_order_first(versions, tied, entries->len);
	if (first >= 0)
		return entry_at(entries, first);
	if (!differ)
		return selected;
	return fail_null(error, CHARTFS_ERROR_INVALID,
			 "%u entries of %.80s have a version equal to %.80s, "
			 "and which one Helm takes cannot be predicted",
			 count, request->name, selected->version);
}

const struct index_entry *index_select(const struct request *request,
				       const GArray *entries, bool are_tags,
				       GError **error)
{
	g_autofree const char **eligible = g_new0(const char *, entries->len);

	for (unsigned i = 0; i < entries->len; i++)
		if (is_eligible(request, entry_at(entries, i), are_tags))
			eligible[i] = entry_at(entries, i)->version;

	int position = version_select(request, eligible, entries->len, error);
	if (position < 0)
		return NULL;
	return break_tie(request, entries, are_tags,
			 entry_at(entries, position), error);
}
