#include "fetch/worker/resolve/index_refresh.h"

#include "base/error.h"
#include "base/log.h"
#include "fetch/worker/common/single_flight.h"
#include "fetch/worker/oci/oci.h"
#include "fetch/worker/resolve/index_stream.h"

/* A registry lists the tags of each chart by itself. */
static struct digest index_key(const struct source *source, const char *name)
{
	return cache_key("index", source->key.text,
			 source->kind == URL_OCI ? name : "", NULL);
}

struct index_entries *index_cached(const struct job *job,
				   const struct source *source,
				   const char *name)
{
	struct digest key = index_key(source, name);

	return repo_index_load(job->cache, &key, name);
}

static void publish(struct repo_index_writer *writer,
		    const struct source *source, const char *name,
		    struct index_entries *entries)
{
	struct digest key = index_key(source, name);
	g_autofree char *shown = url_redact(source->address);
	g_autoptr(GError) error = NULL;

	entries->checked = g_get_real_time();
	entries->downloaded = true;
	if (!repo_index_writer_publish(writer, &key, shown, entries, &error))
		log_warning("cannot cache the index of %s: %s", shown,
			    error->message);
}

static struct index_entries *list_tags(const struct job *job,
				       const struct source *source,
				       const char *name, GError **error)
{
	g_auto(GStrv) versions = oci_list_versions(job, source->address,
						   source->credential, error);
	if (!versions)
		return NULL;

	struct index_entries *entries = index_entries_new();
	for (char **version = versions; *version; version++)
		index_entries_add(entries,
				  &(struct index_entry){ *version, "", "" });

	g_autoptr(repo_index_writer_t) writer =
		repo_index_writer_new(job->cache);
	repo_index_writer_add(writer, name, entries);
	publish(writer, source, name, entries);
	return entries;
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

/* Last-Modified counts whole seconds, and the index may change within one. */
static void take_validators(struct index_entries *entries,
			    const struct http_response *response)
{
	entries->etag = validator(response, "ETag");
	entries->last_modified = validator(response, "Last-Modified");
	if (g_strcmp0(entries->last_modified,
		      http_response_header(response, "Date")) == 0)
		g_clear_pointer(&entries->last_modified, g_free);
}

static char *condition(const struct index_entries *cached)
{
	if (cached && cached->etag)
		return g_strconcat("If-None-Match: ", cached->etag, NULL);
	if (cached && cached->last_modified)
		return g_strconcat("If-Modified-Since: ", cached->last_modified,
				   NULL);
	return NULL;
}

/* Takes *cached if the origin confirms it. */
static struct index_entries *
download_index(const struct job *job, const struct source *source,
	       const char *name, struct index_entries **cached, GError **error)
{
	g_autofree char *url = url_resolve(source->url, "index.yaml", error);
	if (!url)
		return NULL;

	g_autoptr(index_stream_t) stream =
		index_stream_new(job, name, source->is_private);
	g_autofree char *header = condition(*cached);
	struct http_sink sink = index_stream_sink(stream);
	const struct http_request request = {
		.url = url,
		.credential = source->credential,
		.headers = (const char *[]){ header, NULL },
		.decode = true,
		.max_size = job->config->limits.index_size,
		.limit_name = "index-size",
		.sink = &sink,
	};
	g_autoptr(http_response_t) response = http_get(job, &request, error);
	if (!response)
		return NULL;

	if (response->status == HTTP_NOT_MODIFIED && header) {
		struct digest key = index_key(source, name);
		(*cached)->checked = g_get_real_time();
		repo_index_confirm(job->cache, &key, (*cached)->checked);
		return g_steal_pointer(cached);
	}

	struct repo_index_writer *writer;
	struct index_entries *entries =
		index_stream_finish(stream, &writer, error);
	if (!entries) {
		g_prefix_error(error, "%s: ", source->shown);
		return NULL;
	}
	take_validators(entries, response);
	publish(writer, source, name, entries);
	return entries;
}

static struct index_entries *
refresh(const struct job *job, const struct source *source, const char *name,
	struct index_entries **cached, GError **error)
{
	int64_t start = g_get_monotonic_time();
	struct index_entries *entries =
		source->kind == URL_OCI
			? list_tags(job, source, name, error)
			: download_index(job, source, name, cached, error);
	if (!entries)
		return NULL;

	g_autofree char *shown = url_redact(source->address);
	log_write(entries->downloaded ? LOG_LEVEL_INFO : LOG_LEVEL_DEBUG,
		  "%s the %s of %s in %" G_GINT64_FORMAT " ms",
		  entries->downloaded ? "fetched" : "confirmed",
		  source->kind == URL_OCI ? "tags" : "index", shown,
		  (g_get_monotonic_time() - start) / G_TIME_SPAN_MILLISECOND);
	return entries;
}

static bool is_recent(const struct index_entries *entries, int64_t not_before)
{
	return entries && entries->checked >= not_before &&
	       entries->checked <= g_get_real_time();
}

struct index_entries *index_refresh(const struct job *job,
				    const struct source *source,
				    const char *name, int64_t not_before,
				    GError **error)
{
	g_autoptr(index_entries_t) cached = index_cached(job, source, name);
	if (is_recent(cached, not_before))
		return g_steal_pointer(&cached);

	struct digest key = index_key(source, name);
	g_autoptr(single_flight_t) flight =
		single_flight_begin(job, digest_hex(&key).text, error);
	if (!flight)
		return NULL;

	g_clear_pointer(&cached, index_entries_free);
	if (not_before != INDEX_ANEW)
		cached = index_cached(job, source, name);
	if (is_recent(cached, not_before))
		return g_steal_pointer(&cached);

	GError *cause = NULL;
	struct index_entries *entries =
		refresh(job, source, name, &cached, &cause);
	if (!entries) {
		single_flight_fail(flight, cause);
		g_propagate_error(error, cause);
	}
	return entries;
}
