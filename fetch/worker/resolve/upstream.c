#include "fetch/worker/resolve/upstream.h"

#include "base/error.h"
#include "base/log.h"
#include "base/metrics.h"
#include "base/version.h"
#include "fetch/worker/common/single_flight.h"
#include "fetch/worker/resolve/download.h"
#include "fetch/worker/resolve/index_refresh.h"
#include "index/blobs.h"

#include <string.h>

/* An offer that was chosen, and where and when it was made. */
struct candidate {
	const struct source *via;
	struct offer offer;
	int64_t checked;
};

static bool choose(const struct lookup *lookup, const struct source *via,
		   const struct offers *offers, struct offer *chosen,
		   GError **error)
{
	g_autoptr(GArray) all = offers_unpack(offers);
	if (all->len == 0)
		return fail(error, CHARTFS_ERROR_NOT_FOUND,
			    "%s has no chart \"%s\"", via->shown,
			    lookup->request->name);

	g_autofree const char **versions = g_new(const char *, all->len);
	for (unsigned i = 0; i < all->len; i++)
		versions[i] = g_array_index(all, struct offer, i).version;

	int position =
		version_select(lookup->request, versions, all->len, error);
	if (position < 0) {
		g_prefix_error(error, "%s: ", via->shown);
		return false;
	}
	*chosen = g_array_index(all, struct offer, position);
	return true;
}

static void log_download(const struct download *download, int64_t start)
{
	g_autofree char *size = g_format_size_full(
		g_bytes_get_size(download->archive), G_FORMAT_SIZE_IEC_UNITS);

	log_info("fetched %s %s from %s: %s in %" G_GINT64_FORMAT " ms",
		 download->record->name, download->record->version,
		 download->from, size,
		 (g_get_monotonic_time() - start) / G_TIME_SPAN_MILLISECOND);
}

/* A cache that is full or read-only costs the next build a download, no more.
 */
static struct resolution *admit(const struct lookup *lookup,
				const struct download *download,
				enum provenance provenance, int64_t checked)
{
	const struct record *record = download->record;
	struct resolution *resolution = resolution_new(record, provenance);
	g_autoptr(GError) error = NULL;

	resolution->archive = g_bytes_ref(download->archive);
	resolution->chores = CHORE_TRIM;
	if (provenance == FROM_ORIGIN && lookup->job.config->shared &&
	    !*record->gate && !lookup_is_digest(lookup))
		resolution->chores |= CHORE_SHARE;

	if (store_put(lookup->job.cache, download->archive, &resolution->lease,
		      &error))
		lookup_remember(lookup, record, checked);
	else
		log_warning("cannot cache %s %s: %s", record->name,
			    record->version, error->message);
	return resolution;
}

static struct resolution *ask_shared(const struct lookup *lookup,
				     const char *version, const char *digest,
				     int64_t checked)
{
	int64_t start = g_get_monotonic_time();
	g_autoptr(download_t) download =
		download_shared(lookup, version, digest);

	if (!download)
		return NULL;
	log_download(download, start);
	return admit(lookup, download, FROM_SHARED, checked);
}

/* Whether a cached archive can be served without asking about it again. */
static bool is_current(const struct lookup *lookup, const struct record *known,
		       const struct offer *offer)
{
	struct digest offered;

	if (digest_parse(offer->digest, &offered, NULL) &&
	    digest_equal(&offered, &known->digest))
		return true;
	if (*offer->digest && strcmp(offer->digest, known->stamp) != 0)
		return false;

	/* The digest is missing or was wrong before, and tells nothing. */
	if (*offer->digest && lookup->source->settings->keep_republished)
		return true;
	return !lookup->rechecking &&
	       cache_is_fresh(known->confirmed, lookup->job.config->pinned_ttl);
}

static struct download *download_candidate(const struct lookup *lookup,
					   const struct candidate *candidate,
					   const struct record *known,
					   GError **error)
{
	const struct source *via = candidate->via;
	if (strcmp(candidate->offer.url, OFFER_URL_WITHHELD) != 0)
		return download_offer(lookup, via, &candidate->offer, known,
				      error);

	g_autoptr(offers_t) offers =
		repository_offers(&lookup->job, via, lookup->request->name,
				  REPOSITORY_ANEW, error);
	struct offer offer;
	if (!offers || !choose(lookup, via, offers, &offer, error))
		return NULL;
	return download_offer(lookup, via, &offer, known, error);
}

/* Returns whether to go on serving the archive that was known. */
static bool judge_change(const struct lookup *lookup,
			 const struct record *known, bool still_cached,
			 const struct record *found)
{
	if (!known || strcmp(known->version, found->version) != 0)
		return false;
	if (digest_equal(&known->digest, &found->digest))
		return still_cached;

	bool keep = still_cached && lookup->source->settings->keep_republished;
	metrics_add(METRIC_REPUBLISHED, 1);
	log_warning("%s republished %s %s: its digest was %s and is now %s; %s",
		    known->url, known->name, known->version,
		    digest_hex(&known->digest).text,
		    digest_hex(&found->digest).text,
		    keep ? "keeping the first" : "following it");
	return keep;
}

static struct resolution *obtain_locked(const struct lookup *lookup,
					const struct candidate *candidate,
					GError **error)
{
	const struct offer *offer = &candidate->offer;
	g_autoptr(record_t) known = lookup_find(lookup, offer->version);
	g_autoptr(resolution_t) cached =
		known ? lookup_serve(lookup, known, FROM_CACHE) : NULL;

	if (cached && is_current(lookup, known, offer)) {
		lookup_remember(lookup, known, candidate->checked);
		return g_steal_pointer(&cached);
	}

	/* A pinned version has been looked for there already. */
	bool asked = lookup->pinned &&
		     strcmp(offer->version, lookup->request->version) == 0 &&
		     !lookup->source->settings->enforce_digest;
	struct resolution *shared =
		cached || asked ? NULL
				: ask_shared(lookup, offer->version,
					     offer->digest, candidate->checked);
	if (shared)
		return shared;

	int64_t start = g_get_monotonic_time();
	g_autoptr(download_t) download = download_candidate(
		lookup, candidate, cached ? known : NULL, error);
	if (!download)
		return NULL;
	if (download->archive)
		log_download(download, start);
	if (!judge_change(lookup, known, cached != NULL, download->record))
		return admit(lookup, download, FROM_ORIGIN, candidate->checked);

	g_assert(known);
	struct record kept = *known;
	kept.stamp = download->record->stamp;
	kept.confirmed = download->record->confirmed;
	lookup_remember(lookup, &kept, candidate->checked);
	return g_steal_pointer(&cached);
}

/* Different wishes that come to one version share its download. */
static struct resolution *obtain(const struct lookup *lookup,
				 const struct candidate *candidate,
				 GError **error)
{
	g_autofree char *key = g_strjoin(
		"\n", "version", lookup->source->key.text,
		lookup->request->name, candidate->offer.version, NULL);
	g_autoptr(flight_t) flight = flight_begin(&lookup->job, key, error);

	return flight ? obtain_locked(lookup, candidate, error) : NULL;
}

/* Sets *outdated if a newer index might give another result. */
static struct resolution *ask_index(const struct lookup *lookup,
				    const struct source *via,
				    int64_t not_before, bool *outdated,
				    GError **error)
{
	g_autoptr(offers_t) offers = repository_offers(
		&lookup->job, via, lookup->request->name, not_before, error);
	if (!offers)
		return NULL;

	struct candidate candidate = { .via = via, .checked = offers->checked };
	*outdated = offers->checked < lookup->started &&
		    not_before < lookup->started;
	if (!choose(lookup, via, offers, &candidate.offer, error))
		return NULL;
	if (*outdated && !lookup_is_met_by(lookup, candidate.offer.version))
		return fail_null(error, CHARTFS_ERROR_NOT_FOUND, "%s has no %s",
				 via->shown, lookup->label);

	struct resolution *resolution = obtain(lookup, &candidate, error);
	if (resolution && offers->downloaded)
		resolution->chores |= CHORE_TRIM;
	return resolution;
}

static bool is_literal_tag(const struct lookup *lookup,
			   const struct source *via)
{
	return via->kind == URL_OCI && lookup->pinned;
}

static struct resolution *ask(const struct lookup *lookup,
			      const struct source *via, GError **error)
{
	if (is_literal_tag(lookup, via)) {
		const struct candidate tag = {
			.via = via,
			.offer = { lookup->request->version, "", "" },
			.checked = lookup->started,
		};
		return obtain(lookup, &tag, error);
	}

	/* A release may have come, or moved, since a fresh index was read. */
	g_autoptr(GError) cause = NULL;
	bool outdated = false;
	struct resolution *resolution =
		ask_index(lookup, via, lookup->not_before, &outdated, &cause);
	if (outdated && (error_is(cause, CHARTFS_ERROR_NOT_FOUND) ||
			 error_is(cause, CHARTFS_ERROR_DENIED) ||
			 error_is(cause, CHARTFS_ERROR_CORRUPT)))
		return ask_index(lookup, via, lookup->started, &outdated,
				 error);
	if (!resolution)
		g_propagate_error(error, g_steal_pointer(&cause));
	return resolution;
}

/* Mirror rules name an OCI chart in full; a source lacks the chart's name. */
static struct source *open_mirror(const struct lookup *lookup, const char *url,
				  GError **error)
{
	const struct request stranger = { .remote = lookup->request->remote };
	const char *name = lookup->request->name;
	g_autofree char *repository = g_strdup(url);

	if (lookup->source->kind == URL_OCI) {
		char *slash = strrchr(repository, '/');
		*slash = '\0';
		name = slash + 1;
	}
	return source_open(&lookup->job, repository, name, &stranger, error);
}

static char **list_mirrors(const struct lookup *lookup)
{
	return config_mirrors(lookup->job.config, lookup->source->address);
}

struct resolution *origin_resolve(const struct lookup *lookup, GError **error)
{
	struct resolution *resolution = NULL;

	if (lookup->pinned && !lookup->rechecking)
		resolution = ask_shared(lookup, lookup->request->version, "",
					lookup->started);

	g_auto(GStrv) urls = list_mirrors(lookup);
	for (char **url = urls; !resolution && url[1]; url++) {
		struct lookup attempt = lookup_share_time(lookup, url);
		g_autoptr(GError) cause = NULL;
		g_autoptr(source_t) mirror = open_mirror(lookup, *url, &cause);

		resolution = mirror ? ask(&attempt, mirror, &cause) : NULL;
		if (!resolution)
			log_warning("passing over a mirror: %s",
				    cause->message);
	}
	return resolution ? resolution : ask(lookup, lookup->source, error);
}

static char *guess_from(const struct lookup *lookup, const struct source *via)
{
	if (!via || is_literal_tag(lookup, via))
		return NULL;

	g_autoptr(offers_t) offers =
		repository_cached(&lookup->job, via, lookup->request->name);
	struct offer offer;
	if (!offers || !choose(lookup, via, offers, &offer, NULL) ||
	    !lookup_is_met_by(lookup, offer.version))
		return NULL;
	return g_strdup(offer.version);
}

char *origin_guess(const struct lookup *lookup)
{
	g_auto(GStrv) urls = list_mirrors(lookup);
	char *version = NULL;

	for (char **url = urls; !version && url[1]; url++) {
		g_autoptr(source_t) mirror = open_mirror(lookup, *url, NULL);
		version = guess_from(lookup, mirror);
	}
	return version ? version : guess_from(lookup, lookup->source);
}
