#include "fetch/worker/git/transport.h"

#include "base/config.h"
#include "base/fd.h"
#include "base/git_stream.h"
#include "base/metrics.h"
#include "fetch/worker/common/progress.h"
#include "fetch/worker/git/ssh.h"
#include "fetch/worker/http/http.h"
#include "index/cache.h"

#include <git2/sys/transport.h>
#include <unistd.h>

#define SERVICE "git-upload-pack"
#define MEDIA_TYPE "application/x-" SERVICE

struct transport {
	git_smart_subtransport base;
	struct git_link *link;
	char *location;	       /* HTTP: where redirects have led */
	struct stream *stream; /* not HTTP: the one connection */
};

/* A connection, or over HTTP one request and its response. */
struct stream {
	git_smart_subtransport_stream base;
	struct transport *transport;
	GByteArray *request;
	struct git_stream *connection; /* NULL until first read */
};

static bool is_http(const struct git_link *link)
{
	return g_str_has_prefix(link->route->url->scheme, "http");
}

static int link_failed(struct git_link *link, GError *error)
{
	if (link->error)
		g_error_free(error);
	else
		link->error = error;
	return GIT_EUSER;
}

static bool spool_write(void *data, const void *bytes, size_t size,
			GError **error)
{
	return fd_write_all(*(int *)data, bytes, size) ||
	       fail_errno(error, "cannot store the server's answer");
}

static bool spool_reset(void *data, GError **error)
{
	int fd = *(int *)data;

	return (ftruncate(fd, 0) == 0 && lseek(fd, 0, SEEK_SET) == 0) ||
	       fail_errno(error, "cannot store the server's answer");
}

/* As git does, later requests go to where the first was redirected. */
static bool accept_advertisement(struct transport *transport,
				 const struct http_response *response,
				 GError **error)
{
	const char *type = http_response_header(response, "content-type");
	const char *tail = g_strrstr(response->url, "/info/refs");

	if (!type || !g_str_has_prefix(type, MEDIA_TYPE "-advertisement") ||
	    !tail)
		return fail(error, CHARTFS_ERROR_UNAVAILABLE,
			    "the server does not speak git's smart HTTP "
			    "protocol there");
	g_free(transport->location);
	transport->location = g_strndup(response->url, tail - response->url);
	return true;
}

static struct git_stream *request_over_http(struct stream *stream,
					    GError **error)
{
	static const char *const headers[] = {
		"Content-Type: " MEDIA_TYPE "-request",
		"Accept: " MEDIA_TYPE "-result",
		NULL,
	};
	struct transport *transport = stream->transport;
	const struct job *job = transport->link->job;
	autofd int spool = cache_open_scratch(job->cache);
	if (spool < 0)
		return fail_errno_null(error, "cannot create a temporary file");

	bool post = stream->request->len > 0;
	g_autoptr(GBytes) body =
		g_bytes_new(stream->request->data, stream->request->len);
	g_autofree char *url = g_strconcat(
		transport->location,
		post ? "/" SERVICE : "/info/refs?service=" SERVICE, NULL);
	struct http_sink sink = { spool_write, spool_reset, &spool };
	struct http_request request = {
		.url = url,
		.credential = transport->link->route->credential,
		.method = post ? "POST" : NULL,
		.headers = post ? headers : NULL,
		.body = post ? body : NULL,
		.decode = true,
		.max_size = job->config->max_size,
		.limit_name = "max-size",
		.sink = &sink,
		.allowed_origin = transport->link->route->location,
	};
	g_autoptr(http_response_t) response = http_get(job, &request, error);
	if (!response ||
	    (!post && !accept_advertisement(transport, response, error)))
		return NULL;

	lseek(spool, 0, SEEK_SET);
	return git_stream_new(g_steal_fd(&spool), job_deadline(job));
}

static struct git_stream *dial(const struct git_link *link, GError **error)
{
	const struct git_route *route = link->route;
	int64_t deadline = job_deadline(link->job);

	metrics_add(METRIC_ORIGIN_REQUESTS, 1);
	if (g_str_equal(route->url->scheme, "ssh"))
		return git_ssh_open(route, deadline, error);

	int fd = git_stream_dial(route->url, SERVICE, route->path, 0, deadline,
				 error);
	return fd < 0 ? NULL : git_stream_new(fd, deadline);
}

static int stream_read(git_smart_subtransport_stream *base, char *buffer,
		       size_t size, size_t *count)
{
	struct stream *stream = (struct stream *)base;
	struct git_link *link = stream->transport->link;
	GError *error = NULL;

	*count = 0;
	if (!stream->connection)
		stream->connection = is_http(link)
					     ? request_over_http(stream, &error)
					     : dial(link, &error);
	if (!stream->connection)
		return link_failed(link, error);

	stream->connection->deadline = job_deadline(link->job);
	ssize_t got = stream->connection->read(stream->connection, buffer, size,
					       &error);
	if (got <= 0 && job_is_overdue(link->job) && !error)
		git_stream_timeout(&error);
	if (error)
		return link_failed(link, error);

	/* Some of libgit2 1.5's loops would ask again for ever. */
	if (got == 0) {
		error_set(&error, CHARTFS_ERROR_UNAVAILABLE,
			  "the server ended its answer early");
		return link_failed(link, error);
	}

	if (!is_http(link)) {
		metrics_add(METRIC_DOWNLOADED_BYTES, got);
		job_note_bytes(link->job, got);
	}
	*count = got;
	return 0;
}

static int stream_write(git_smart_subtransport_stream *base, const char *data,
			size_t size)
{
	struct stream *stream = (struct stream *)base;
	struct git_link *link = stream->transport->link;
	GError *error = NULL;

	if (stream->connection)
		stream->connection->deadline = job_deadline(link->job);
	if (is_http(link) || !stream->connection)
		g_byte_array_append(stream->request, (const uint8_t *)data,
				    size);
	else if (!stream->connection->write(stream->connection, data, size,
					    &error))
		return link_failed(link, error);
	return 0;
}

static void stream_free(git_smart_subtransport_stream *base)
{
	struct stream *stream = (struct stream *)base;

	if (stream->connection)
		stream->connection->close(stream->connection);
	stream->transport->stream = NULL;
	g_byte_array_unref(stream->request);
	g_free(stream);
}

static int transport_action(git_smart_subtransport_stream **out,
			    git_smart_subtransport *base,
			    const char *url G_GNUC_UNUSED,
			    git_smart_service_t action G_GNUC_UNUSED)
{
	struct transport *transport = (struct transport *)base;

	if (is_http(transport->link) || !transport->stream) {
		transport->stream = g_new(struct stream, 1);
		*transport->stream = (struct stream){
			.base = { base, stream_read, stream_write,
				  stream_free },
			.transport = transport,
			.request = g_byte_array_new(),
		};
	}
	*out = &transport->stream->base;
	return 0;
}

static int transport_close(git_smart_subtransport *base G_GNUC_UNUSED)
{
	return 0;
}

static void transport_free(git_smart_subtransport *base)
{
	struct transport *transport = (struct transport *)base;

	g_free(transport->location);
	g_free(transport);
}

static int transport_new(git_smart_subtransport **out,
			 git_transport *owner G_GNUC_UNUSED, void *data)
{
	struct git_link *link = data;
	struct transport *transport = g_new(struct transport, 1);

	*transport = (struct transport){
		.base = { transport_action, transport_close, transport_free },
		.link = link,
		.location = g_strdup(link->route->location),
	};
	*out = &transport->base;
	return 0;
}

static int choose_transport(git_transport **out, git_remote *owner, void *data)
{
	struct git_link *link = data;
	git_smart_subtransport_definition definition = {
		.callback = transport_new,
		.rpc = is_http(link),
		.param = link,
	};

	if (g_str_equal(link->route->url->scheme, "file"))
		return git_transport_local(out, owner, NULL);
	return git_transport_smart(out, owner, &definition);
}

static int check_progress(const git_indexer_progress *progress, void *data)
{
	struct git_link *link = data;
	GError *error = NULL;

	if (progress->received_bytes > link->job->config->max_size)
		error_set(&error, CHARTFS_ERROR_TOO_LARGE,
			  "the repository is larger than max-size");
	else if (job_is_overdue(link->job))
		git_stream_timeout(&error);
	else
		job_note_bytes(link->job, 0);
	return error ? link_failed(link, error) : 0;
}

void git_transport_attach(struct git_link *link,
			  git_remote_callbacks *callbacks)
{
	callbacks->transport = choose_transport;
	callbacks->transfer_progress = check_progress;
	callbacks->payload = link;
}
