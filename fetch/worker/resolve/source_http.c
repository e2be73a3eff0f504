/* Helm repositories: an index.yaml over HTTP, and the archives it lists. */
#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "base/version.h"
#include "fetch/worker/resolve/download.h"
#include "fetch/worker/resolve/index_refresh.h"
#include "fetch/worker/resolve/index_stream.h"

#include <string.h>

/* Helm 3.19 and 4 send the same header. */
#define ACCEPT_ARCHIVE "Accept: application/gzip,application/octet-stream"

static bool parse_version(struct query *query, GError **error G_GNUC_UNUSED)
{
	query->pinned = version_is_pinned(query->request->version);
	return true;
}

/* A validator goes back into a header, so it must be plain text. */
static char *validator(const struct http_response *response, const char *name)
{
	const char *value = http_response_header(response, name);

	for (const char *next = value; next && *next; next++)
		if (!g_ascii_isprint(*next))
			return NULL;
	return g_strdup(value);
}

/*
 * Last-Modified counts whole seconds. If it is the current second, the index
 * could change again unnoticed, so it is dropped.
 */
static void take_validators(struct index_entries *entries,
			    const struct http_response *response)
{
	entries->etag = validator(response, "ETag");
	entries->last_modified = validator(response, "Last-Modified");
	if (g_strcmp0(entries->last_modified,
		      http_response_header(response, "Date")) == 0)
		g_clear_pointer(&entries->last_modified, g_free);
}

static char *conditional_header(const struct index_entries *cached)
{
	if (cached && cached->etag)
		return g_strconcat("If-None-Match: ", cached->etag, NULL);
	if (cached && cached->last_modified)
		return g_strconcat("If-Modified-Since: ", cached->last_modified,
				   NULL);
	return NULL;
}

static struct index_entries *download_index(const struct query *query,
					    const struct source *via,
					    struct index_entries **cached,
					    GError **error)
{
	const struct job *job = &query->job;
	g_autofree char *url = url_resolve(via->url, "index.yaml", error);
	if (!url)
		return NULL;

	g_autoptr(index_stream_t) stream =
		index_stream_new(job, query->request->name, via->is_private);
	g_autofree char *header = conditional_header(*cached);
	struct http_sink sink = index_stream_sink(stream);
	const struct http_request request = {
		.url = url,
		.credential = via->credential,
		.headers = WORDS(header),
		.decode = true,
		.max_size = job->config->limits.index_size,
		.limit_name = "index-size",
		.sink = &sink,
	};
	g_autoptr(http_response_t) response = http_get(job, &request, error);
	if (!response)
		return NULL;

	if (response->status == HTTP_NOT_MODIFIED && header)
		return g_steal_pointer(cached);

	struct repo_index_writer *writer;
	struct index_entries *entries =
		index_stream_finish(stream, &writer, error);
	if (!entries) {
		g_prefix_error(error, "%s: ", via->shown);
		return NULL;
	}
	take_validators(entries, response);
	index_refresh_store(query, via, writer, entries);
	return entries;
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
		.headers = WORDS(ACCEPT_ARCHIVE),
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
 * Returns the credential configured for url, which it also stores in *own, or
 * else via's. The HTTP layer does not send via's secret to other hosts.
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
			       ? source_oci_pull_url(download, &query->job, url,
						     credential, known, error)
			       : get_url(download, &query->job, url, credential,
					 error);

	/* A password in the index is known to all who may read the index. */
	if (fetched && credential == own && !has_userinfo(url))
		download_require_credential(download, url, own);
	return fetched;
}

/* An absolute URL in the index may have mirrors of its own. */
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

const struct source_kind source_http = {
	.parse_version = parse_version,
	.list = download_index,
	.download = fetch_entry,
	.list_name = "index",
};
