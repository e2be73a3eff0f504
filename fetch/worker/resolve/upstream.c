#include "fetch/worker/resolve/upstream.h"

#include "base/error.h"
#include "base/log.h"
#include "base/metrics.h"
#include "base/version.h"
#include "fetch/worker/common/mirrors.h"
#include "fetch/worker/common/missing.h"
#include "fetch/worker/common/single_flight.h"
#include "fetch/worker/resolve/download.h"
#include "fetch/worker/resolve/helper_source.h"
#include "fetch/worker/resolve/index_refresh.h"
#include "fetch/worker/resolve/index_select.h"
#include "fetch/worker/resolve/signature_check.h"
#include "fetch/worker/resolve/suggestion.h"
#include "index/blobs.h"

#include <string.h>

/* The selected index entry, its source, and when that last confirmed it. */
struct candidate {
	const struct source *via;
	struct index_entry entry;
	int64_t checked; /* 0 for a tag, which only its download confirms */
};

static bool select_entry(const struct query *query, const struct source *via,
			 const struct index_entries *entries,
			 struct index_entry *chosen, GError **error)
{
	g_autoptr(GArray) all = index_entries_unpack(entries);
	if (all->len == 0)
		return fail(error, CHARTFS_ERROR_NOT_FOUND,
			    "%s has no chart \"%s\"", via->shown,
			    query->request->name);

	const struct index_entry *entry = index_select(
		query->request, all, via->kind->pins_are_tags, error);
	if (!entry) {
		g_prefix_error(error, "%s: ", via->shown);
		return false;
	}
	*chosen = *entry;
	return true;
}

static void log_download(const struct download *download)
{
	g_autofree char *size = g_format_size_full(
		g_bytes_get_size(download->archive), G_FORMAT_SIZE_IEC_UNITS);

	log_info("fetched %s %s from %s: %s in %" G_GINT64_FORMAT " ms",
		 download->record->name, download->record->version,
		 download->from, size,
		 (g_get_monotonic_time() - download->started) /
			 G_TIME_SPAN_MILLISECOND);
}

/* Succeeds even if the cache is full or read-only. */
static struct resolution *store(const struct query *query,
				const struct download *download,
				enum provenance provenance, int64_t checked)
{
	const struct record *record = download->record;
	struct resolution *resolution =
		query_resolution(query, record, provenance);
	g_autoptr(GError) error = NULL;

	resolution->archive = g_bytes_ref(download->archive);
	resolution->follow_ups = FOLLOW_UP_TRIM;
	if (provenance == FROM_ORIGIN && query->job.config->shared &&
	    !*record->second_url && !query->immutable)
		resolution->follow_ups |= FOLLOW_UP_SHARE;

	if (blobs_put(query->job.cache, download->archive, &resolution->lease,
		      &error)) {
		signature_check_store(query, download);
		query_remember(query, record, checked);
	} else {
		log_warning("cannot cache %s %s: %s", record->name,
			    record->version, error->message);
	}
	return resolution;
}

/* Sets an error only if the origin is not to be asked either. */
static struct resolution *fetch_shared(const struct query *query,
				       const char *version, const char *digest,
				       int64_t checked, GError **error)
{
	g_autoptr(download_t) download =
		download_shared(query, version, digest, error);

	if (!download)
		return NULL;
	log_download(download);
	return store(query, download, FROM_SHARED, checked);
}

static bool has_same_digest(const struct record *known,
			    const struct index_entry *entry)
{
	return *entry->digest &&
	       strcmp(entry->digest, known->advertised_digest) == 0;
}

/* Whether the index entry alone shows that the cached archive is to stay. */
static bool is_confirmed_by(const struct query *query,
			    const struct record *known,
			    const struct index_entry *entry)
{
	return digest_matches(entry->digest, &known->digest) ||
	       (has_same_digest(known, entry) &&
		query->source->settings->keep_republished);
}

/* Whether a cached archive can be served without asking about it again. */
static bool is_current(const struct query *query, const struct record *known,
		       const struct index_entry *entry)
{
	if (query->locked || is_confirmed_by(query, known, entry))
		return true;
	if (*entry->digest && !has_same_digest(known, entry))
		return false;

	/* The index's digest is missing, or is the same wrong one as before. */
	return !query->rechecking && known->confirmed >= query->confirm_since &&
	       cache_is_fresh(known->confirmed, query->job.config->pinned_ttl);
}

static struct download *download_candidate(const struct query *query,
					   const struct candidate *candidate,
					   const struct record *known,
					   GError **error)
{
	const struct source *via = candidate->via;
	if (strcmp(candidate->entry.url, INDEX_URL_WITHHELD) != 0)
		return download_entry(query, via, &candidate->entry, known,
				      error);

	g_autoptr(index_entries_t) entries =
		index_refresh(query, via, INDEX_UNCACHED, error);
	struct index_entry entry;
	if (!entries || !select_entry(query, via, entries, &entry, error))
		return NULL;
	return download_entry(query, via, &entry, known, error);
}

/* Whether to go on serving the cached archive. Reports a republished one. */
static bool should_keep_cached(const struct query *query,
			       const struct record *known, bool still_cached,
			       const struct record *found)
{
	if (!known || strcmp(known->version, found->version) != 0)
		return false;
	if (digest_equal(&known->digest, &found->digest))
		return still_cached;

	bool keep = still_cached && query->source->settings->keep_republished;
	metrics_add(METRIC_REPUBLISHED, 1);
	log_warning("%s republished %s %s: its digest was %s and is now %s; %s",
		    known->url, known->name, known->version,
		    digest_hex(&known->digest).text,
		    digest_hex(&found->digest).text,
		    keep ? "keeping the first" : "following it");
	return keep;
}

static struct resolution *
fetch_version_locked(const struct query *query,
		     const struct candidate *candidate, GError **error)
{
	const struct index_entry *entry = &candidate->entry;
	int64_t checked = candidate->checked ?: query->started;
	g_autoptr(record_t) known = query_find(query, entry->version);
	g_autoptr(resolution_t) cached =
		known ? query_serve(query, known, FROM_CACHE) : NULL;

	if (cached && is_current(query, known, entry)) {
		if (is_confirmed_by(query, known, entry))
			known->confirmed = MAX(known->confirmed, checked);
		query_remember(query, known, checked);
		return g_steal_pointer(&cached);
	}

	/* upstream_resolve() has already tried a pinned version there. */
	bool tried_shared =
		query->pinned &&
		strcmp(entry->version, query->request->version) == 0 &&
		!query->source->settings->enforce_digest;
	GError *refusal = NULL;
	struct resolution *shared =
		cached || tried_shared
			? NULL
			: fetch_shared(query, entry->version, entry->digest,
				       checked, &refusal);
	if (refusal)
		g_propagate_error(error, refusal);
	if (shared || refusal)
		return shared;

	g_autoptr(download_t) download = download_candidate(
		query, candidate, cached ? known : NULL, error);
	if (!download) {
		error_set_step(error, STEP_ARCHIVE, NULL);
		return NULL;
	}
	if (download->archive)
		log_download(download);

	/* The answer also serves those who have asked while it was coming. */
	download->record->confirmed = g_get_real_time();
	checked = candidate->checked ?: download->record->confirmed;
	if (!should_keep_cached(query, known, cached != NULL, download->record))
		return store(query, download, FROM_ORIGIN, checked);

	g_assert(known);
	struct record kept = *known;
	kept.advertised_digest = download->record->advertised_digest;
	kept.confirmed = download->record->confirmed;
	query_remember(query, &kept, checked);
	return g_steal_pointer(&cached);
}

/* Version specs that select the same version share one download. */
static struct resolution *fetch_version(const struct query *query,
					const struct candidate *candidate,
					GError **error)
{
	g_autofree char *key =
		g_strjoin("\n", "version", query->source->key.text,
			  query->request->name, candidate->entry.version, NULL);
	g_autoptr(single_flight_t) lock =
		single_flight_begin(&query->job, key, error);

	return lock ? fetch_version_locked(query, candidate, error) : NULL;
}

/* Sets *outdated if a newer index might give another result. */
static struct resolution *resolve_by_index(const struct query *query,
					   const struct source *via,
					   int64_t not_before, bool *outdated,
					   GError **error)
{
	g_autoptr(index_entries_t) entries =
		index_refresh(query, via, not_before, error);
	if (!entries)
		return NULL;

	struct candidate candidate = { .via = via,
				       .checked = entries->checked };
	*outdated = entries->checked < query->started &&
		    not_before < query->started;
	if (!select_entry(query, via, entries, &candidate.entry, error)) {
		suggestion_add(query, via, entries, error);
		return NULL;
	}
	if (*outdated && !query_is_met_by(query, candidate.entry.version))
		return fail_null(error, CHARTFS_ERROR_NOT_FOUND, "%s has no %s",
				 via->shown, query->label);

	/* The index's pace says nothing about that of an archive's host. */
	struct query unhurried = *query;
	unhurried.job.max_silence = 0;

	struct resolution *resolution =
		fetch_version(&unhurried, &candidate, error);
	if (resolution && entries->downloaded)
		resolution->follow_ups |= FOLLOW_UP_TRIM;
	return resolution;
}

static bool is_literal_tag(const struct query *query, const struct source *via)
{
	return via->kind->pins_are_tags && query->pinned;
}

static struct resolution *ask_source(const struct query *query,
				     const struct source *via, GError **error)
{
	if (is_literal_tag(query, via)) {
		const struct candidate tag = {
			.via = via,
			.entry = { query->request->version, "", "" },
		};
		struct resolution *resolution =
			fetch_version(query, &tag, error);

		if (!resolution)
			suggestion_add_for_tag(query, via, error);
		return resolution;
	}

	/* A version may have been added or moved since the index was cached. */
	g_autoptr(GError) cause = NULL;
	bool outdated = false;
	struct resolution *resolution = resolve_by_index(
		query, via, query->not_before, &outdated, &cause);
	if (outdated && (error_is(cause, CHARTFS_ERROR_NOT_FOUND) ||
			 error_is(cause, CHARTFS_ERROR_DENIED) ||
			 error_is(cause, CHARTFS_ERROR_INVALID) ||
			 error_is(cause, CHARTFS_ERROR_CORRUPT)))
		return resolve_by_index(query, via, query->started, &outdated,
					error);
	if (!resolution)
		g_propagate_error(error, g_steal_pointer(&cause));
	return resolution;
}

static char *select_cached_via(const struct query *query,
			       const struct source *via, bool *ambiguous)
{
	if (!via || is_literal_tag(query, via))
		return NULL;

	g_autoptr(index_entries_t) entries = index_refresh_cached(query, via);
	if (!entries)
		return NULL;

	g_autoptr(GError) cause = NULL;
	struct index_entry entry;
	if (!select_entry(query, via, entries, &entry, &cause)) {
		*ambiguous |= error_is(cause, CHARTFS_ERROR_INVALID);
		return NULL;
	}
	return query_is_met_by(query, entry.version) ? g_strdup(entry.version)
						     : NULL;
}

/* The key changes if another chart's fetch brings an index with the version. */
static struct digest missing_key(const struct query *query,
				 const struct source *via)
{
	bool ambiguous = false;
	g_autofree char *listed = select_cached_via(query, via, &ambiguous);

	return cache_key("missing", via->key.text, query->request->name,
			 query->spec, listed ?: "", NULL);
}

static struct resolution *resolve_via(const struct query *query,
				      const struct source *via, GError **error)
{
	struct digest key = missing_key(query, via);
	/* With no fallback or lock the tool asks the origin, which is as fresh.
	 */
	bool must_ask =
		query->confirm_since && (query->has_fallback || query->locked ||
					 query->request->lock.wants_entry);
	if (!must_ask && !missing_check(&query->job, &key, error))
		return NULL;

	GError *cause = NULL;
	struct resolution *resolution = ask_source(query, via, &cause);
	if (!resolution) {
		error_set_step(&cause, STEP_INDEX, NULL);
		key = missing_key(query, via);
		missing_remember(&query->job, &key, via->shown, cause);
		g_propagate_error(error, cause);
	}
	return resolution;
}

/* With url_per_chart, the mirror's URL ends in the chart's name. */
struct source *upstream_open_mirror(const struct query *query, const char *url,
				    GError **error)
{
	const struct request without_login = { .remote =
						       query->request->remote };
	const char *name = query->request->name;
	g_autofree char *repository = g_strdup(url);

	if (query->source->kind->url_per_chart) {
		char *slash = strrchr(repository, '/');
		*slash = '\0';
		name = slash + 1;
	}

	struct source *mirror = source_open(&query->job, repository, name,
					    &without_login, error);
	if (mirror)
		helper_source_recall(query, mirror);
	return mirror;
}

/* Whether the cached index shows that a pin may select another version. */
static bool cached_index_disagrees(const struct query *query)
{
	bool ambiguous = false;
	g_autofree char *version = upstream_select_cached(query, &ambiguous);

	return ambiguous ||
	       (version && strcmp(version, query->request->version) != 0);
}

struct resolution *upstream_resolve(const struct query *query, GError **error)
{
	struct resolution *resolution = NULL;
	GError *refusal = NULL;

	/* The shared registry cannot tell whether a version was republished. */
	if (query->pinned && !query->rechecking &&
	    !(query->has_fallback && query->confirm_since) &&
	    !cached_index_disagrees(query))
		resolution = fetch_shared(query, query->request->version, "",
					  query->started, &refusal);
	if (refusal) {
		g_propagate_error(error, refusal);
		return NULL;
	}

	g_auto(GStrv) urls =
		config_mirrors(query->job.config, query->source->address);
	for (char **url = urls; !resolution && url[1]; url++) {
		struct query attempt = query_share_time(query, url);
		g_autoptr(GError) cause = NULL;
		g_autoptr(source_t) mirror =
			upstream_open_mirror(query, *url, &cause);

		if (mirror) {
			helper_source_try(&attempt, mirror);
			resolution = resolve_via(&attempt, mirror, &cause);
		}
		if (!resolution)
			mirrors_pass_over(&query->job, *url, cause);
	}
	return resolution ? resolution
			  : resolve_via(query, query->source, error);
}

bool upstream_has_dropped(const struct query *query, const GError *cause)
{
	if (!error_is(cause, CHARTFS_ERROR_NOT_FOUND))
		return false;
	if (is_literal_tag(query, query->source))
		return true;

	/* An index that is itself missing counts as an outage. */
	g_autoptr(index_entries_t) entries =
		index_refresh_cached(query, query->source);
	struct index_entry entry;
	return entries && entries->checked >= query->not_before &&
	       !select_entry(query, query->source, entries, &entry, NULL);
}

char *upstream_select_cached(const struct query *query, bool *ambiguous)
{
	g_auto(GStrv) urls =
		config_mirrors(query->job.config, query->source->address);
	char *version = NULL;

	for (char **url = urls; !version && url[1]; url++) {
		g_autoptr(source_t) mirror =
			upstream_open_mirror(query, *url, NULL);
		version = select_cached_via(query, mirror, ambiguous);
	}
	if (!version)
		version = select_cached_via(query, query->source, ambiguous);
	*ambiguous &= !version;
	return version;
}
