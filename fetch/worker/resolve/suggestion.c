#include "fetch/worker/resolve/suggestion.h"

#include "base/error.h"
#include "base/text.h"
#include "base/version.h"
#include "fetch/worker/resolve/index_refresh.h"

#include <string.h>

G_GNUC_PRINTF(2, 3)
static void append(GError *error, const char *format, ...)
{
	g_autofree char *message = error->message;
	va_list arguments;

	va_start(arguments, format);
	g_autofree char *suffix = g_strdup_vprintf(format, arguments);
	va_end(arguments);
	error->message = g_strconcat(message, suffix, NULL);
}

static void add_chart(const struct query *query, const struct source *via,
		      GError *error)
{
	struct digest key = repo_index_key(via->key.text, "");
	g_auto(GStrv) names = repo_index_names(query->job.cache, &key);
	const char *nearest =
		text_nearest(query->request->name, (const char *const *)names);
	if (nearest && !g_str_equal(nearest, query->request->name))
		append(error, "; did you mean \"%.80s\"?", nearest);
}

/* The first version that a range mentions, such as 2.1 of "~2.1.x"; or NULL. */
static char *version_in(const char *range)
{
	const char *start = range ? strpbrk(range, "0123456789") : NULL;
	if (!start)
		return NULL;

	char *version = g_strndup(start, strcspn(start, " ,|<>"));
	while (*version && !version_is_valid(version))
		version[strlen(version) - 1] = '\0';
	return version;
}

static bool is_prerelease(const char *version)
{
	return version[strcspn(version, "-+")] == '-';
}

/* Sets the versions on either side of wanted. Without that, all lie below. */
static void find_neighbours(const GArray *entries, const char *wanted,
			    bool with_prereleases, const char **below,
			    const char **above)
{
	for (unsigned i = 0; i < entries->len; i++) {
		const char *version =
			g_array_index(entries, struct index_entry, i).version;
		if (!version_is_valid(version) ||
		    (is_prerelease(version) && !with_prereleases))
			continue;

		bool is_above = wanted && version_compare(version, wanted) > 0;
		if (is_above &&
		    (!*above || version_compare(version, *above) < 0))
			*above = version;
		if (!is_above &&
		    (!*below || version_compare(version, *below) > 0))
			*below = version;
	}
}

static void add_versions(const struct query *query,
			 const struct index_entries *entries, GError *error)
{
	g_autoptr(GArray) all = index_entries_unpack(entries);
	g_autofree char *wanted = version_in(query->request->version);
	const char *below = NULL, *above = NULL;
	find_neighbours(all, wanted, wanted && is_prerelease(wanted), &below,
			&above);
	if (!below && !above)
		find_neighbours(all, wanted, true, &below, &above);

	if (below && above)
		append(error, "; the nearest are %.80s and %.80s", below,
		       above);
	else if (below || above)
		append(error, "; the nearest is %.80s", below ?: above);
}

static bool is_missing(GError *const *error)
{
	return error && error_is(*error, CHARTFS_ERROR_NOT_FOUND);
}

void suggestion_add(const struct query *query, const struct source *via,
		    const struct index_entries *entries, GError **error)
{
	if (!is_missing(error))
		return;
	if (entries->packed->len > 0)
		add_versions(query, entries, *error);
	else if (!via->kind->url_per_chart)
		add_chart(query, via, *error);
}

void suggestion_add_for_tag(const struct query *query, const struct source *via,
			    GError **error)
{
	if (!is_missing(error) || query->immutable || query->has_fallback)
		return;

	g_autoptr(index_entries_t) tags =
		query->request->lists_tags
			? index_refresh(query, via, query->not_before, NULL)
			: index_refresh_cached(query, via);
	if (tags)
		suggestion_add(query, via, tags, error);
}
