#include "fetch/worker/resolve/download.h"

#include "base/error.h"
#include "base/log.h"
#include "base/metrics.h"
#include "base/path.h"
#include "fetch/worker/resolve/locked.h"
#include "fetch/worker/resolve/shared_registry.h"
#include "fetch/worker/resolve/signature_check.h"
#include "fetch/worker/resolve/unpacked.h"

static struct download *download_new(const struct query *query,
				     const char *version,
				     const char *advertised_digest)
{
	const struct record record = {
		.source = (char *)query->source->key.text,
		.name = query->request->name,
		.version = (char *)version,
		.url = query->source->shown,
		.advertised_digest = (char *)advertised_digest,
		.second_url = "",
		.second_scope = "",
		.is_private = query->source->is_private,
		.confirmed = g_get_real_time(),
	};
	struct download *download = g_new0(struct download, 1);

	download->record = record_copy(&record);
	download->started = g_get_monotonic_time();
	download->signers = query->source->signers;
	download->signatures = json_object();
	download->verdicts = json_array();
	return download;
}

void download_free(struct download *download)
{
	if (!download)
		return;
	record_free(download->record);
	g_bytes_unref(download->archive);
	g_free(download->from);
	json_decref(download->signatures);
	json_decref(download->verdicts);
	g_free(download);
}

void download_require_credential(struct download *download, const char *url,
				 const struct credential *credential)
{
	struct record *record = download->record;

	if (!*credential->scope)
		return;
	g_free(record->second_url);
	g_free(record->second_scope);
	record->second_url = url_redact(url);
	record->second_scope = g_strdup(credential->scope);
	record->is_private = true;
}

/*
 * A mismatch is only a warning by default: Helm never compares digests, so real
 * indexes often have wrong ones.
 */
static bool check_digest(const struct query *query, struct download *download,
			 GError **error)
{
	struct record *record = download->record;

	record->digest_verified |=
		digest_matches(record->advertised_digest, &record->digest);
	if (record->digest_verified)
		return true;

	g_autofree char *problem =
		*record->advertised_digest
			? g_strdup_printf(
				  "%s has the digest %s, but the index of %s "
				  "gives %.80s",
				  download->from,
				  digest_hex(&record->digest).text, record->url,
				  record->advertised_digest)
			: g_strdup_printf(
				  "the index of %s gives no digest for %s %s",
				  record->url, record->name, record->version);
	metrics_add(METRIC_DIGEST_MISMATCHES, 1);
	if (query->source->settings->enforce_digest)
		return fail(error, CHARTFS_ERROR_CORRUPT,
			    "%s (digest = enforce)", problem);
	log_warning("%s", problem);
	return true;
}

static bool check_archive(const struct query *query,
			  const struct download *download, GError **error)
{
	if (!path_is_name(download->record->file_name))
		return fail(error, CHARTFS_ERROR_CORRUPT,
			    "%s does not end in a file name", download->from);

	/* A job that is going to hand the chart over keeps what it unpacks. */
	struct job job = query->job;
	g_autoptr(GPtrArray) discarded = unpacked_list_new();
	job.unpacked = job.unpacked ?: discarded;
	if (unpacked_from_archive(&job, download->archive, error))
		return true;
	g_prefix_error(error, "%s: ", download->from);
	return false;
}

struct download *download_entry(const struct query *query,
				const struct source *via,
				const struct index_entry *entry,
				const struct record *known, GError **error)
{
	g_autoptr(download_t) download =
		download_new(query, entry->version, entry->digest);

	if (via != query->source)
		download_require_credential(download, via->address,
					    via->credential);
	if (!via->kind->download(download, query, via, entry, known, error) ||
	    !locked_check_digest(query, &download->record->digest,
				 download->from, error))
		return NULL;
	if (download->archive && !check_archive(query, download, error))
		return NULL;
	if (!signature_check_download(query, download, error))
		return NULL;
	if (!check_digest(query, download, error))
		return NULL;
	return g_steal_pointer(&download);
}

/*
 * Other bytes than the locked ones mean that someone has written to the
 * registry, or that it has outlived a republished version. The origin's copy
 * replaces them, but only when a refresh asks for that.
 */
static bool check_shared(const struct query *query,
			 const struct download *download, GError **error)
{
	g_autofree char *from = g_strconcat("the copy in the shared registry ",
					    download->from, NULL);
	g_autoptr(GError) cause = NULL;
	if (locked_check_digest(query, &download->record->digest, from, &cause))
		return true;

	if (query->confirm_since) {
		log_warning("%s; asking the origin", cause->message);
		return false;
	}

	error_replace_fix(
		cause,
		"find out who wrote that copy; after \"chartfs refresh\" or a hard refresh, the origin's replaces it");
	g_propagate_error(error, g_steal_pointer(&cause));
	return false;
}

struct download *download_shared(const struct query *query, const char *version,
				 const char *digest, GError **error)
{
	const struct config *config = query->job.config;
	if (!config->shared || query->immutable ||
	    job_is_diagnosis(&query->job) || query->request->lock.wants_entry ||
	    (!*digest && query->source->settings->enforce_digest))
		return NULL;

	g_autoptr(download_t) download = download_new(query, version, digest);
	struct record *record = download->record;
	download->archive = shared_registry_get(
		query, version, &record->file_name, download->signatures);
	if (!download->archive)
		return NULL;

	download->from = url_redact(config->shared);
	record->digest = digest_of_bytes(download->archive);
	record->digest_verified = digest_matches(digest, &record->digest);
	if (!check_shared(query, download, error) ||
	    !signature_check_shared(query, download) ||
	    (*digest && !record->digest_verified))
		return NULL;

	g_autoptr(GError) damage = NULL;
	if (check_archive(query, download, &damage))
		return g_steal_pointer(&download);
	log_warning("%s", damage->message);
	return NULL;
}
