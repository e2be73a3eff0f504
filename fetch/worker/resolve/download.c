#include "fetch/worker/resolve/download.h"

#include "base/error.h"
#include "base/log.h"
#include "base/metrics.h"
#include "base/path.h"
#include "fetch/worker/formats/chart_archive.h"
#include "fetch/worker/http/http.h"
#include "fetch/worker/oci/oci.h"

#include <string.h>

/* As Helm 3.19 and 4 send it. */
#define ACCEPT_ARCHIVE "Accept: application/gzip,application/octet-stream"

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
	return download;
}

void download_free(struct download *download)
{
	if (!download)
		return;
	record_free(download->record);
	g_bytes_unref(download->archive);
	g_free(download->from);
	g_free(download);
}

static void replace_text(char **field, char *text)
{
	g_free(*field);
	*field = text;
}

/* Has every later request show the credential that opened url for this one. */
static void set_second_credential(const struct query *query,
				  struct record *record, const char *url,
				  const struct credential *credential)
{
	if (credential == query->source->credential || !*credential->scope)
		return;
	replace_text(&record->second_url, url_redact(url));
	replace_text(&record->second_scope, g_strdup(credential->scope));
	record->is_private = true;
}

/* "chart-1.0.0.tgz", or "chart@sha256-....tgz" for a digest. */
static char *oci_file_name(const char *repository, const char *reference)
{
	g_autofree char *name = g_path_get_basename(repository);
	const char *digest = strstr(reference, "sha256:");

	return digest ? g_strdup_printf("%s@sha256-%s.tgz", name,
					digest + strlen("sha256:"))
		      : g_strdup_printf("%s-%s.tgz", name, reference);
}

static bool is_same_digest(const char *text, const struct digest *digest)
{
	struct digest parsed;

	return digest_parse(text, &parsed, NULL) &&
	       digest_equal(&parsed, digest);
}

static bool pull(struct download *download, const struct job *job,
		 const char *repository, const char *reference,
		 const struct credential *credential,
		 const struct record *known, struct digest *manifest,
		 GError **error)
{
	struct record *record = download->record;
	struct oci_chart chart;

	record->file_name = oci_file_name(repository, reference);
	download->from = url_redact(repository);
	if (!oci_find_chart(job, repository, reference, credential, &chart,
			    error))
		return false;

	*manifest = chart.manifest;
	record->digest = chart.layer;
	if (known && digest_equal(&known->digest, &chart.layer))
		return true;
	download->archive =
		oci_download(job, repository, &chart, credential, error);
	return download->archive != NULL;
}

/* HEAD does not count against Docker Hub's limit on pulls. */
static bool pull_tag(struct download *download, const struct job *job,
		     const struct source *via, const struct record *known,
		     GError **error)
{
	struct record *record = download->record;
	struct digest manifest;

	if (known && !oci_check_tag(job, via->address, record->version,
				    via->credential, &manifest, error))
		return false;
	if (known && is_same_digest(known->advertised_digest, &manifest)) {
		record->file_name = g_strdup(known->file_name);
		record->digest = known->digest;
	} else if (!pull(download, job, via->address, record->version,
			 via->credential, known, &manifest, error)) {
		return false;
	}

	replace_text(&record->advertised_digest,
		     g_strdup(digest_hex(&manifest).text));
	record->digest_verified = true;
	return true;
}

/* An index's "oci://host/path/chart:tag". */
static bool pull_url(struct download *download, const struct job *job,
		     const char *url, const struct credential *credential,
		     const struct record *known, GError **error)
{
	g_autofree char *repository = url_identity(url, error);
	if (!repository)
		return false;

	char *mark = strpbrk(strrchr(repository, '/'), ":@");
	g_autofree char *reference =
		g_strdup(mark ? mark + 1 : download->record->version);
	struct digest manifest;

	if (mark)
		*mark = '\0';
	return pull(download, job, repository,
		    g_strdelimit(reference, "_", '+'), credential, known,
		    &manifest, error);
}

static bool get_url(struct download *download, const struct job *job,
		    const char *url, const struct credential *credential,
		    GError **error)
{
	g_autoptr(url_t) parts = url_parse(url, error);
	if (!parts)
		return false;

	const struct http_request request = {
		.url = url,
		.credential = credential,
		.headers = (const char *[]){ ACCEPT_ARCHIVE, NULL },
		.max_size = job->config->limits.archive_size,
		.limit_name = "archive-size",
	};
	g_autoptr(http_response_t) response = http_get(job, &request, error);
	if (!response)
		return false;

	g_autofree char *path = g_uri_unescape_string(parts->path, NULL);
	download->record->file_name = g_path_get_basename(path ?: parts->path);
	download->record->digest = digest_of_bytes(response->body);
	download->archive = g_bytes_ref(response->body);
	download->from = url_redact(url);
	return true;
}

/*
 * The credential that url has of its own, or else a borrowed one of via's,
 * whose secret the HTTP layer keeps from other hosts.
 */
static const struct credential *
choose_credential(const struct query *query, const struct source *via,
		  const char *url, struct credential **own, GError **error)
{
	bool is_oci = url_kind(url) == URL_OCI;

	if (!is_oci && url_same_origin(url, via->url) && !strchr(url, '@'))
		return via->credential;

	*own = query_credential(query, url, error);
	if (!*own || is_oci || *(*own)->scope || (*own)->login.ca_file ||
	    (*own)->login.insecure)
		return *own;
	return via->credential;
}

static bool has_userinfo(const char *url)
{
	g_autoptr(url_t) parts = url_parse(url, NULL);

	return parts && parts->user;
}

static bool fetch_url(struct download *download, const struct query *query,
		      const struct source *via, const char *url,
		      const struct record *known, GError **error)
{
	g_autoptr(credential_t) own = NULL;
	const struct credential *credential =
		choose_credential(query, via, url, &own, error);
	if (!credential)
		return false;

	bool fetched = url_kind(url) == URL_OCI
			       ? pull_url(download, &query->job, url,
					  credential, known, error)
			       : get_url(download, &query->job, url, credential,
					 error);

	/* A password in the index is known to all who may read the index. */
	if (fetched && credential == own && !has_userinfo(url))
		set_second_credential(query, download->record, url, own);
	return fetched;
}

/* An absolute URL may lead where other mirror rules apply. */
static bool fetch_entry(struct download *download, const struct query *query,
			const struct source *via,
			const struct index_entry *entry,
			const struct record *known, GError **error)
{
	if (!*entry->url)
		return fail(error, CHARTFS_ERROR_NOT_FOUND,
			    "the index of %s has no URL for %s %s", via->shown,
			    query->request->name, entry->version);

	g_autofree char *url = url_resolve(via->url, entry->url, error);
	if (!url)
		return false;

	g_auto(GStrv) mirrors = config_mirrors(query->job.config, url);
	bool absolute = url_kind(entry->url) != URL_UNSUPPORTED;
	for (char **mirror = mirrors; absolute && mirror[1]; mirror++) {
		struct query attempt = query_share_time(query, mirror);
		g_autoptr(GError) cause = NULL;

		if (fetch_url(download, &attempt, via, *mirror, known, &cause))
			return true;
		g_assert(cause);
		log_warning("passing over a mirror: %s", cause->message);
		g_clear_pointer(&download->record->file_name, g_free);
		g_clear_pointer(&download->from, g_free);
	}
	return fetch_url(download, query, via, url, known, error);
}

/* Helm never compares, and so real indexes are often wrong. */
static bool check_digest(const struct query *query, struct download *download,
			 GError **error)
{
	struct record *record = download->record;

	record->digest_verified =
		is_same_digest(record->advertised_digest, &record->digest);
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

	g_autoptr(chart_contents_t) contents = chart_unpack(
		download->archive, &query->job.config->limits, error);
	if (!contents)
		g_prefix_error(error, "%s: ", download->from);
	return contents != NULL;
}

struct download *download_entry(const struct query *query,
				const struct source *via,
				const struct index_entry *entry,
				const struct record *known, GError **error)
{
	g_autoptr(download_t) download =
		download_new(query, entry->version, entry->digest);
	bool is_oci = via->kind == URL_OCI;

	set_second_credential(query, download->record, via->address,
			      via->credential);
	if (is_oci ? !pull_tag(download, &query->job, via, known, error)
		   : !fetch_entry(download, query, via, entry, known, error))
		return NULL;
	if (download->archive && !check_archive(query, download, error))
		return NULL;
	if (!is_oci && !check_digest(query, download, error))
		return NULL;
	return g_steal_pointer(&download);
}

struct download *download_shared(const struct query *query, const char *version,
				 const char *digest)
{
	const struct config *config = query->job.config;
	if (!config->shared || query_is_digest(query) ||
	    (!*digest && query->source->settings->enforce_digest))
		return NULL;

	const struct shared_key key = query_shared_key(query, version);
	g_autoptr(download_t) download = download_new(query, version, digest);
	struct record *record = download->record;
	download->archive =
		shared_registry_get(&query->job, &key, &record->file_name);
	if (!download->archive)
		return NULL;

	download->from = url_redact(config->shared);
	record->digest = digest_of_bytes(download->archive);
	record->digest_verified = is_same_digest(digest, &record->digest);
	if (*digest && !record->digest_verified)
		return NULL;

	g_autoptr(GError) error = NULL;
	if (check_archive(query, download, &error))
		return g_steal_pointer(&download);
	log_warning("%s", error->message);
	return NULL;
}
