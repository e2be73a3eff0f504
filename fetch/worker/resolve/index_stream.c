#include "fetch/worker/resolve/index_stream.h"

#include "base/config.h"
#include "base/error.h"
#include "base/fd.h"
#include "fetch/worker/formats/index_yaml.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

struct index_stream {
	const struct job *job;
	const char *name;
	bool withhold;
	int input; /* the transfer's end; -1 unless the parser is running */
	pthread_t parser;

	/* The parser's own, until it is joined. */
	int output;
	struct repo_index_writer *writer;
	struct index_entries *wanted;
	GError *error;
};

struct index_stream *index_stream_new(const struct job *job, const char *name,
				      bool withhold)
{
	struct index_stream *stream = g_new0(struct index_stream, 1);

	stream->job = job;
	stream->name = name;
	stream->withhold = withhold;
	stream->input = -1;
	stream->output = -1;
	return stream;
}

static struct index_entries *
without_secrets(const struct index_entries *entries)
{
	g_autoptr(GArray) all = index_entries_unpack(entries);
	struct index_entries *safe = index_entries_new();

	for (unsigned i = 0; i < all->len; i++) {
		struct index_entry entry =
			g_array_index(all, struct index_entry, i);

		if (strpbrk(entry.url, "?@"))
			entry.url = INDEX_URL_WITHHELD;
		index_entries_add(safe, &entry);
	}
	return safe;
}

static void take_chart(const char *name, const struct index_entries *entries,
		       void *data)
{
	struct index_stream *stream = data;
	g_autoptr(index_entries_t) safe =
		stream->withhold ? without_secrets(entries) : NULL;

	repo_index_writer_add(stream->writer, name, safe ? safe : entries);
	if (strcmp(name, stream->name) != 0)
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

static void *parse(void *data)
{
	struct index_stream *stream = data;
	g_autoptr(yaml_stream_t) events =
		yaml_stream_new(receive, stream, &stream->job->config->limits);

	if (!index_yaml_read(events, take_chart, stream, &stream->error))
		g_prefix_error(&stream->error, "cannot read the index: ");
	fd_close(&stream->output);
	return NULL;
}

static bool start(struct index_stream *stream, GError **error)
{
	int ends[2];

	/* Unlike a pipe, a socket can be written without risking SIGPIPE. */
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
		return fail_errno(error, "cannot start the index parser");
	stream->input = ends[0];
	stream->output = ends[1];
	stream->writer = repo_index_writer_new(stream->job->cache);
	stream->wanted = index_entries_new();

	errno = pthread_create(&stream->parser, NULL, parse, stream);
	if (errno == 0)
		return true;
	fd_close(&stream->input);
	fd_close(&stream->output);
	return fail_errno(error, "cannot start the index parser");
}

static bool stop(struct index_stream *stream, GError **error)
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

	stop(stream, NULL);
	g_clear_pointer(&stream->writer, repo_index_writer_free);
	g_clear_pointer(&stream->wanted, index_entries_free);
	g_clear_error(&stream->error);
	return true;
}

static bool sink_write(void *data, const void *bytes, size_t size,
		       GError **error)
{
	struct index_stream *stream = data;
	const char *next = bytes;

	if (!stream->writer && !start(stream, error))
		return false;
	while (size > 0 && stream->input >= 0) {
		ssize_t sent = TEMP_FAILURE_RETRY(
			send(stream->input, next, size, MSG_NOSIGNAL));
		/* The parser has failed, or has seen the document's end. */
		if (sent < 0)
			return stop(stream, error);
		next += sent;
		size -= sent;
	}
	return true;
}

struct http_sink index_stream_sink(struct index_stream *stream)
{
	return (struct http_sink){ sink_write, sink_reset, stream };
}

struct index_entries *index_stream_finish(struct index_stream *stream,
					  struct repo_index_writer **writer,
					  GError **error)
{
	if (!stream->writer)
		return fail_null(error, CHARTFS_ERROR_CORRUPT,
				 "the index is empty");
	if (!stop(stream, error))
		return NULL;
	*writer = stream->writer;
	return g_steal_pointer(&stream->wanted);
}

void index_stream_free(struct index_stream *stream)
{
	if (!stream)
		return;
	sink_reset(stream, NULL);
	g_free(stream);
}
