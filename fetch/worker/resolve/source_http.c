/* Helm repositories: an index.yaml over HTTP, and the archives it lists. */
#include "base/error.h"
#include "base/fd.h"
#include "base/text.h"
#include "base/version.h"
#include "fetch/worker/auth/helper_login.h"
#include "fetch/worker/common/mirrors.h"
#include "fetch/worker/formats/index_yaml.h"
#include "fetch/worker/http/http.h"
#include "fetch/worker/resolve/download.h"
#include "fetch/worker/resolve/index_refresh.h"
#include "fetch/worker/signature/provenance.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

/* Helm 3.19 and 4 send the same header. */
#define ACCEPT_ARCHIVE "Accept: application/gzip,application/octet-stream"

static bool parse_version(struct query *query, GError **error G_GNUC_UNUSED)
{
	query->pinned = version_is_pinned(query->request->version);
	return true;
}

/*
 * Parses an index while it downloads. The transfer pushes bytes and the parser
 * pulls them, so the parser has a thread of its own. Every chart is written to
 * the cache; the query's chart is also kept in memory, in case that fails.
 */
struct index_stream {
	const struct query *query;
	bool withhold; /* URLs that may hold a secret are not cached */
	int input;     /* the transfer's end; -1 unless the parser is running */
	pthread_t parser;
	bool keeps_text; /* the index.yaml itself is cached too */
	int text;	 /* its bytes so far, or -1 */

	/* Only the parser uses these, until it is joined. */
	int output;
	struct repo_index_writer *writer;
	struct index_entries *wanted;
	bool has_secrets; /* some URL was withheld */
	GError *error;
};

static struct index_entries *
without_secrets(const struct index_entries *entries, bool *any)
{
	g_autoptr(GArray) all = index_entries_unpack(entries);
	struct index_entries *safe = index_entries_new();

	for (unsigned i = 0; i < all->len; i++) {
		struct index_entry entry =
			g_array_index(all, struct index_entry, i);

		if (strpbrk(entry.url, "?@")) {
			entry.url = INDEX_URL_WITHHELD;
			*any = true;
		}
		index_entries_add(safe, &entry);
	}
	return safe;
}

static void store_chart(const char *name, const struct index_entries *entries,
			void *data)
{
	struct index_stream *stream = data;
	g_autoptr(index_entries_t) safe =
		stream->withhold
			? without_secrets(entries, &stream->has_secrets)
			: NULL;

	repo_index_writer_add(stream->writer, name, safe ? safe : entries);
	if (strcmp(name, stream->query->request->name) != 0)
		return;
	g_string_truncate(stream->wanted->packed, 0);
	g_string_append_len(stream->wanted->packed, entries->packed->str,
			    (ssize_t)entries->packed->len);
}

static size_t receive(void *data, char *buffer, size_t size)
{
	const struct index_stream *stream = data;
	ssize_t got = TEMP_FAILURE_RETRY(read(stream->output, buffer, size));

	return got > 0 ? got : 0;
}

static void *run_parser(void *data)
{
	struct index_stream *stream = data;
	g_autoptr(yaml_stream_t) events = yaml_stream_new(
		receive, stream, &stream->query->job.config->limits);

	if (!index_yaml_read(events, store_chart, stream, &stream->error))
		g_prefix_error(&stream->error, "cannot read the index: ");
	fd_close(&stream->output);
	return NULL;
}

static bool start_parser(struct index_stream *stream, GError **error)
{
	int ends[2];

	/* Unlike a pipe, a socket can be written without risking SIGPIPE. */
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
		return fail_errno(error, "cannot start the index parser");
	stream->input = ends[0];
	stream->output = ends[1];
	stream->writer = repo_index_writer_new(stream->query->job.cache);
	stream->wanted = index_entries_new();
	if (stream->keeps_text)
		stream->text = cache_open_scratch(stream->query->job.cache);

	errno = pthread_create(&stream->parser, NULL, run_parser, stream);
	if (errno == 0)
		return true;
	fd_close(&stream->input);
	fd_close(&stream->output);
	return fail_errno(error, "cannot start the index parser");
}

static bool stop_parser(struct index_stream *stream, GError **error)
{
	if (stream->input >= 0) {
		shutdown(stream->input, SHUT_WR);
		pthread_join(stream->parser, NULL);
		fd_close(&stream->input);
	}
	if (stream->error)
		g_propagate_error(error, g_error_copy(stream->error));
	return !stream->error;
}

static bool sink_reset(void *data, GError **error G_GNUC_UNUSED)
{
	struct index_stream *stream = data;

	stop_parser(stream, NULL);
	g_clear_pointer(&stream->writer, repo_index_writer_free);
	g_clear_pointer(&stream->wanted, index_entries_free);
	g_clear_error(&stream->error);
	fd_close(&stream->text);
	stream->has_secrets = false;
	return true;
}

static bool sink_write(void *data, const void *bytes, size_t size,
		       GError **error)
{
	struct index_stream *stream = data;
	const char *next = bytes;

	if (!stream->writer && !start_parser(stream, error))
		return false;
	/* On a full disk, the index is still of use without its text. */
	if (stream->text >= 0 && !fd_write_all(stream->text, bytes, size))
		fd_close(&stream->text);
	while (size > 0 && stream->input >= 0) {
		ssize_t sent = TEMP_FAILURE_RETRY(
			send(stream->input, next, size, MSG_NOSIGNAL));
		/* The parser has failed, or has seen the document's end. */
		if (sent < 0)
			return stop_parser(stream, error);
		next += sent;
		size -= sent;
	}
	return true;
}

static void index_stream_clear(struct index_stream *stream)
{
	sink_reset(stream, NULL);
}

typedef struct index_stream index_stream_t;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(index_stream_t, index_stream_clear)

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
static void store_validators(struct index_entries *entries,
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

	g_auto(index_stream_t) stream = {
		.query = query,
		.withhold = via->is_private,
		.input = -1,
		.keeps_text = query->wants_index_text ||
			      (*cached && (*cached)->keeps_text),
		.text = -1,
	};
	g_autofree char *header = conditional_header(*cached);
	struct http_sink sink = { sink_write, sink_reset, &stream };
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

	if (!stream.writer)
		return fail_null(error, CHARTFS_ERROR_CORRUPT,
				 "%s: the index is empty", via->shown);
	if (!stop_parser(&stream, error)) {
		g_prefix_error(error, "%s: ", via->shown);
		return NULL;
	}
	if (stream.text >= 0)
		repo_index_writer_add_text(
			stream.writer, stream.has_secrets ? -1 : stream.text);
	store_validators(stream.wanted, response);
	index_refresh_store(query, via, stream.writer, stream.wanted);
	return g_steal_pointer(&stream.wanted);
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
	if (download->signers->keyring.path &&
	    !provenance_download(job, url, credential, download->signatures,
				 error))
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
	if (!*own)
		return NULL;

	/* A helper's login, like any secret, keeps a project's proxy out. */
	helper_login_try(&query->job, *own, NULL);
	credential_inherit_proxy(*own, via->credential);
	if (is_oci || *(*own)->scope || (*own)->login.ca_file ||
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

	/* A password in the index is known to whoever may read the index. */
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
		mirrors_pass_over(&query->job, *mirror, cause);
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
