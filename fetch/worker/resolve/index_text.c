#include "fetch/worker/resolve/index_text.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/timing.h"
#include "fetch/worker/common/mirrors.h"
#include "fetch/worker/formats/yaml_field.h"
#include "fetch/worker/resolve/index_refresh.h"
#include "fetch/worker/resolve/upstream.h"
#include "index/quota.h"
#include "index/refresh.h"

static bool append_entry(GString *out, const char *name,
			 const struct index_entry *entry, GError **error)
{
	/* Helm can only guess where a withheld archive is. */
	g_autofree char *url =
		g_str_equal(entry->url, INDEX_URL_WITHHELD)
			? g_strdup_printf("%s-%s.tgz", name, entry->version)
			: g_strdup(entry->url);

	return yaml_field_append(out, "  - name: ", name, error) &&
	       yaml_field_append(out, "    version: ", entry->version, error) &&
	       yaml_field_append(out, "    digest: ", entry->digest, error) &&
	       (!*url ||
		yaml_field_append(out, "    urls:\n    - ", url, error));
}

static bool append_chart(GString *out, const char *name,
			 const struct index_entries *entries, GError **error)
{
	g_autoptr(GArray) all = index_entries_unpack(entries);

	if (!yaml_field_append(out, "  ? ", name, error))
		return false;
	g_string_append(out, "  :\n");
	for (unsigned i = 0; i < all->len; i++)
		if (!append_entry(out, name,
				  &g_array_index(all, struct index_entry, i),
				  error))
			return false;
	return true;
}

static bool rebuild(const struct cache *cache, const struct digest *key,
		    char **names, int fd, GError **error)
{
	g_autoptr(GString) out = g_string_new("apiVersion: v1\nentries:\n");

	for (char **name = names; *name; name++) {
		g_autoptr(index_entries_t) entries =
			repo_index_load(cache, key, *name, NULL);

		if (!entries)
			return fail(error, CHARTFS_ERROR_IO,
				    "the cached index has gone");
		if (!append_chart(out, *name, entries, error))
			return false;
	}
	return fd_write_all(fd, out->str, out->len) ||
	       fail_errno(error, "cannot write the index");
}

static char **write_cached(const struct query *query, const struct source *via,
			   bool may_rebuild, int fd, GError **error)
{
	const struct cache *cache = query->job.cache;
	struct digest key = index_refresh_key(query, via);
	bool has_text = false;
	g_auto(GStrv) names =
		repo_index_copy_text(cache, &key, fd, &has_text, error);
	if (!names)
		return NULL;
	if (!has_text && !may_rebuild)
		return fail_null(error, CHARTFS_ERROR_DENIED,
				 "the index of %s is not kept, since its URLs "
				 "may hold secrets",
				 via->shown);
	return has_text || rebuild(cache, &key, names, fd, error)
		       ? g_steal_pointer(&names)
		       : NULL;
}

/* The configured mirrors that can be used, and then the origin as NULL. */
static GPtrArray *list_sources(const struct query *query)
{
	GPtrArray *sources =
		g_ptr_array_new_with_free_func((GDestroyNotify)source_free);
	g_auto(GStrv) urls =
		config_mirrors(query->job.config, query->source->address);

	for (char **url = urls; url[1]; url++) {
		g_autoptr(GError) cause = NULL;
		struct source *mirror =
			upstream_open_mirror(query, *url, &cause);

		if (mirror)
			g_ptr_array_add(sources, mirror);
		else
			mirrors_pass_over(&query->job, *url, cause);
	}
	g_ptr_array_add(sources, NULL);
	return sources;
}

/* The source whose cached index was confirmed last, or NULL. */
static const struct source *find_fallback(const struct query *query,
					  const GPtrArray *sources,
					  int64_t *confirmed)
{
	const struct source *best = NULL;

	for (unsigned i = 0; i < sources->len; i++) {
		const struct source *via = sources->pdata[i] ?: query->source;
		g_autoptr(index_entries_t) cached =
			index_refresh_cached(query, via);

		if (cached && (!best || cached->checked > *confirmed)) {
			best = via;
			*confirmed = cached->checked;
		}
	}
	return best;
}

static bool refresh(const struct query *query, const struct source *via,
		    GError **error)
{
	g_autoptr(index_entries_t) entries =
		index_refresh(query, via, query->not_before, error);
	if (!entries || !entries->downloaded)
		return entries != NULL;

	quota_trim_lazily(query->job.cache, query->job.config->max_size, NULL);

	/*
	 * A full or read-only cache may still hold the previous index. Some
	 * filesystems round its time down to a second.
	 */
	g_autoptr(index_entries_t) stored = index_refresh_cached(query, via);
	return (stored && stored->keeps_text &&
		stored->checked > entries->checked - SECONDS(1)) ||
	       fail(error, CHARTFS_ERROR_IO, "cannot cache the index of %s",
		    via->shown);
}

/* Sets *via to the first source whose cached index is, or is made, current. */
static bool refresh_any(const struct query *query, const GPtrArray *sources,
			const struct source **via, GError **error)
{
	for (unsigned i = 0; i + 1 < sources->len; i++) {
		const struct source *mirror = sources->pdata[i];
		struct query attempt = *query;
		int64_t now = g_get_monotonic_time();
		g_autoptr(GError) cause = NULL;

		attempt.job.deadline =
			now + (query->job.deadline - now) / (sources->len - i);
		*via = mirror;
		if (refresh(&attempt, mirror, &cause))
			return true;
		mirrors_pass_over(&query->job, mirror->shown, cause);
	}
	*via = query->source;
	return refresh(query, query->source, error);
}

/*
 * A refusal is an answer, which helm is left to report. So is a missing index,
 * for a request that insists on the origin's word.
 */
static bool may_serve_stale(const struct query *query, const GError *cause)
{
	if (error_is(cause, CHARTFS_ERROR_NOT_FOUND))
		return query->request->not_before == 0;
	return error_is(cause, CHARTFS_ERROR_UNAVAILABLE) ||
	       error_is(cause, CHARTFS_ERROR_TIMEOUT) ||
	       error_is(cause, CHARTFS_ERROR_CORRUPT);
}

static char **write_index(struct query *query, int fd, int64_t *stale_since,
			  GError **error)
{
	g_autoptr(GPtrArray) sources = list_sources(query);
	int64_t confirmed = 0;
	const struct source *fallback =
		find_fallback(query, sources, &confirmed);
	g_autoptr(GError) cause = NULL;

	if (fallback)
		query->job.deadline =
			MIN(query->job.deadline,
			    g_get_monotonic_time() + STALE_FALLBACK_TIMEOUT);

	const struct source *via;
	if (refresh_any(query, sources, &via, &cause))
		return write_cached(query, via, false, fd, error);
	if (!fallback || !may_serve_stale(query, cause)) {
		g_propagate_error(error, g_steal_pointer(&cause));
		return NULL;
	}
	log_warning("serving the index of %s from the cache: %s",
		    fallback->shown, cause->message);
	*stale_since = confirmed;
	return write_cached(query, fallback, true, fd, error);
}

char **index_text_write(const struct job *job, const struct request *request,
			int fd, int64_t *stale_since, GError **error)
{
	*stale_since = 0;
	if (url_kind(request->repository) != URL_HELM)
		return fail_null(
			error, CHARTFS_ERROR_INVALID,
			"only an http or https repository has an index");

	struct request whole = *request;
	whole.name = REFRESH_INDEX;
	whole.version = NULL;
	g_autoptr(query_t) query = query_new(job, &whole, error);
	if (!query)
		return NULL;

	query->wants_index_text = true;
	return write_index(query, fd, stale_since, error);
}
