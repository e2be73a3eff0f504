#include "cli/csi/grpc_connection.h"

#include "base/fd.h"

#include <errno.h>
#include <nghttp2/nghttp2.h>
#include <string.h>
#include <sys/socket.h>

#define MAX_STREAMS 32
#define READ_SIZE (32 << 10)
#define CONTENT_TYPE "application/grpc"

/* Clients limit the size of the headers, in which the message travels. */
#define MAX_MESSAGE_LENGTH 1024

struct grpc_connection {
	int fd;
	nghttp2_session *session;
	const struct grpc_service *service;
	grpc_stream_runner *run;
	void *run_data;
	GHashTable *streams; /* the set of those that are open */
	bool is_going_away;
};

static void stream_free(struct grpc_stream *stream)
{
	grpc_call_clear(&stream->call);
	g_free(stream);
}

/* A stream that is running is freed when it comes back. */
static void stream_release(void *data)
{
	struct grpc_stream *stream = data;

	stream->connection = NULL;
	if (!stream->is_running)
		stream_free(stream);
}

/* --- Answering --- */

static nghttp2_nv header(const char *name, const char *value)
{
	return (nghttp2_nv){ (uint8_t *)name, (uint8_t *)value, strlen(name),
			     strlen(value), NGHTTP2_NV_FLAG_NONE };
}

static ssize_t read_reply(nghttp2_session *session, int32_t id, uint8_t *buffer,
			  size_t room, uint32_t *flags,
			  nghttp2_data_source *source, void *data G_GNUC_UNUSED)
{
	struct grpc_stream *stream = source->ptr;
	const GByteArray *reply = stream->call.reply;
	size_t size = MIN(room, reply->len - stream->sent);

	memcpy(buffer, reply->data + stream->sent, size);
	stream->sent += size;
	if (stream->sent == reply->len) {
		const nghttp2_nv trailer = header("grpc-status", "0");

		*flags |=
			NGHTTP2_DATA_FLAG_EOF | NGHTTP2_DATA_FLAG_NO_END_STREAM;
		nghttp2_submit_trailer(session, id, &trailer, 1);
	}
	return (ssize_t)size;
}

static void send_reply(struct grpc_stream *stream)
{
	const nghttp2_nv headers[] = { header(":status", "200"),
				       header("content-type", CONTENT_TYPE) };
	const nghttp2_data_provider body = { .source.ptr = stream,
					     .read_callback = read_reply };

	nghttp2_submit_response(stream->connection->session, stream->id,
				headers, G_N_ELEMENTS(headers), &body);
}

static void send_failure(struct grpc_stream *stream)
{
	g_autofree char *status = g_strdup_printf("%d", stream->call.status);
	g_autofree char *cut =
		g_strndup(stream->call.message, MAX_MESSAGE_LENGTH);
	g_autofree char *valid = g_utf8_make_valid(cut, -1);
	g_autofree char *message = g_uri_escape_string(valid, NULL, false);
	const nghttp2_nv headers[] = {
		header(":status", "200"),
		header("content-type", CONTENT_TYPE),
		header("grpc-status", status),
		header("grpc-message", message),
	};

	nghttp2_submit_response(stream->connection->session, stream->id,
				headers, G_N_ELEMENTS(headers), NULL);
}

static void answer(struct grpc_stream *stream,
		   const struct grpc_service *service)
{
	service->observe(service->data, &stream->call);
	stream->is_answered = true;
	if (!stream->connection)
		stream_free(stream);
	else if (stream->call.status == GRPC_OK)
		send_reply(stream);
	else
		send_failure(stream);
}

void grpc_stream_finish(struct grpc_stream *stream,
			const struct grpc_service *service)
{
	stream->is_running = false;
	answer(stream, service);
}

/* --- libnghttp2's callbacks --- */

/* The stream with this id, if it still takes input. */
static struct grpc_stream *find_receiving(nghttp2_session *session, int32_t id)
{
	struct grpc_stream *stream =
		nghttp2_session_get_stream_user_data(session, id);

	return stream && !stream->is_running && !stream->is_answered ? stream
								     : NULL;
}

static int on_begin_headers(nghttp2_session *session,
			    const nghttp2_frame *frame, void *data)
{
	struct grpc_connection *connection = data;
	if (frame->headers.cat != NGHTTP2_HCAT_REQUEST)
		return 0;

	struct grpc_stream *stream = g_new0(struct grpc_stream, 1);
	grpc_call_init(&stream->call);
	stream->connection = connection;
	stream->id = frame->hd.stream_id;
	g_hash_table_add(connection->streams, stream);
	nghttp2_session_set_stream_user_data(session, stream->id, stream);
	return 0;
}

static void choose_method(struct grpc_stream *stream, const char *path)
{
	const struct grpc_method *method = stream->connection->service->methods;

	while (method->path && strcmp(method->path, path) != 0)
		method++;
	if (method->path)
		stream->call.method = method;
	else
		grpc_call_fail(&stream->call, GRPC_UNIMPLEMENTED,
			       "unknown method %s", path);
}

/* libnghttp2 ends each name and value with a NUL. */
static int on_header(nghttp2_session *session, const nghttp2_frame *frame,
		     const uint8_t *name_bytes, size_t name_size G_GNUC_UNUSED,
		     const uint8_t *value_bytes,
		     size_t value_size G_GNUC_UNUSED,
		     uint8_t flags G_GNUC_UNUSED, void *data G_GNUC_UNUSED)
{
	struct grpc_stream *stream =
		find_receiving(session, frame->hd.stream_id);
	const char *name = (const char *)name_bytes;
	const char *value = (const char *)value_bytes;

	if (!stream || frame->headers.cat != NGHTTP2_HCAT_REQUEST)
		return 0;
	if (strcmp(name, ":path") == 0)
		choose_method(stream, value);
	else if (strcmp(name, ":method") == 0)
		stream->is_post = strcmp(value, "POST") == 0;
	else if (strcmp(name, "content-type") == 0)
		stream->has_grpc_type = g_str_has_prefix(value, CONTENT_TYPE);
	return 0;
}

static int on_data(nghttp2_session *session, uint8_t flags G_GNUC_UNUSED,
		   int32_t id, const uint8_t *bytes, size_t size,
		   void *data G_GNUC_UNUSED)
{
	struct grpc_stream *stream = find_receiving(session, id);

	if (stream)
		grpc_call_receive(&stream->call, bytes, size);
	return 0;
}

static bool ends_stream(const nghttp2_frame *frame)
{
	return (frame->hd.type == NGHTTP2_HEADERS ||
		frame->hd.type == NGHTTP2_DATA) &&
	       frame->hd.flags & NGHTTP2_FLAG_END_STREAM;
}

static int on_frame_received(nghttp2_session *session,
			     const nghttp2_frame *frame, void *data)
{
	struct grpc_connection *connection = data;
	struct grpc_stream *stream =
		find_receiving(session, frame->hd.stream_id);
	if (!stream)
		return 0;

	struct grpc_call *call = &stream->call;
	if (call->status == GRPC_OK &&
	    !(call->method && stream->is_post && stream->has_grpc_type))
		grpc_call_fail(call, GRPC_INTERNAL,
			       "expected a POST of " CONTENT_TYPE);

	/* A streaming client would never end its request, so do not wait. */
	if (call->status != GRPC_OK) {
		answer(stream, connection->service);
	} else if (ends_stream(frame)) {
		stream->is_running = true;
		connection->run(stream, connection->run_data);
	}
	return 0;
}

/* Stops a client that is still sending a request that we have answered. */
static int on_frame_sent(nghttp2_session *session, const nghttp2_frame *frame,
			 void *data G_GNUC_UNUSED)
{
	int32_t id = frame->hd.stream_id;

	if (ends_stream(frame) &&
	    nghttp2_session_get_stream_remote_close(session, id) == 0)
		nghttp2_submit_rst_stream(session, NGHTTP2_FLAG_NONE, id,
					  NGHTTP2_NO_ERROR);
	return 0;
}

static int on_stream_closed(nghttp2_session *session, int32_t id,
			    uint32_t code G_GNUC_UNUSED, void *data)
{
	struct grpc_connection *connection = data;

	g_hash_table_remove(connection->streams,
			    nghttp2_session_get_stream_user_data(session, id));
	return 0;
}

static ssize_t on_send(nghttp2_session *session G_GNUC_UNUSED,
		       const uint8_t *bytes, size_t size,
		       int flags G_GNUC_UNUSED, void *data)
{
	const struct grpc_connection *connection = data;
	ssize_t sent = send(connection->fd, bytes, size, MSG_NOSIGNAL);

	if (sent >= 0)
		return sent;
	return errno == EAGAIN || errno == EINTR ? NGHTTP2_ERR_WOULDBLOCK
						 : NGHTTP2_ERR_CALLBACK_FAILURE;
}

/* --- The connection --- */

static nghttp2_session *session_new(struct grpc_connection *connection)
{
	nghttp2_session_callbacks *callbacks = NULL;
	nghttp2_option *options = NULL;
	nghttp2_session *session = NULL;

	if (nghttp2_session_callbacks_new(&callbacks) != 0 ||
	    nghttp2_option_new(&options) != 0)
		g_error("out of memory");
	nghttp2_session_callbacks_set_on_begin_headers_callback(
		callbacks, on_begin_headers);
	nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
	nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks,
								  on_data);
	nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks,
							     on_frame_received);
	nghttp2_session_callbacks_set_on_frame_send_callback(callbacks,
							     on_frame_sent);
	nghttp2_session_callbacks_set_on_stream_close_callback(
		callbacks, on_stream_closed);
	nghttp2_session_callbacks_set_send_callback(callbacks, on_send);

	/* Go's clients may send the socket's path as :authority; HTTP forbids
	 * it. */
	nghttp2_option_set_no_http_messaging(options, true);
	if (nghttp2_session_server_new2(&session, callbacks, connection,
					options) != 0)
		g_error("out of memory");
	nghttp2_option_del(options);
	nghttp2_session_callbacks_del(callbacks);
	return session;
}

struct grpc_connection *grpc_connection_new(int fd,
					    const struct grpc_service *service,
					    grpc_stream_runner *run, void *data)
{
	const nghttp2_settings_entry limit = {
		NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, MAX_STREAMS
	};
	struct grpc_connection *connection = g_new(struct grpc_connection, 1);

	*connection = (struct grpc_connection){
		.fd = fd,
		.session = session_new(connection),
		.service = service,
		.run = run,
		.run_data = data,
		.streams =
			g_hash_table_new_full(NULL, NULL, stream_release, NULL),
	};
	nghttp2_submit_settings(connection->session, NGHTTP2_FLAG_NONE, &limit,
				1);
	return connection;
}

void grpc_connection_free(struct grpc_connection *connection)
{
	nghttp2_session_del(connection->session);
	g_hash_table_unref(connection->streams);
	fd_close(&connection->fd);
	g_free(connection);
}

GPollFD grpc_connection_wanted(const struct grpc_connection *connection)
{
	bool writes = nghttp2_session_want_write(connection->session);

	return (GPollFD){ .fd = connection->fd,
			  .events = G_IO_IN | (writes ? G_IO_OUT : 0) };
}

bool grpc_connection_exchange(struct grpc_connection *connection)
{
	nghttp2_session *session = connection->session;
	uint8_t bytes[READ_SIZE];
	ssize_t size = recv(connection->fd, bytes, sizeof(bytes), 0);

	if (size == 0 || (size < 0 && errno != EAGAIN && errno != EINTR) ||
	    (size > 0 && nghttp2_session_mem_recv(session, bytes, size) < 0))
		return false;
	return nghttp2_session_send(session) == 0 &&
	       (nghttp2_session_want_read(session) ||
		nghttp2_session_want_write(session));
}

void grpc_connection_go_away(struct grpc_connection *connection)
{
	nghttp2_session *session = connection->session;

	if (!connection->is_going_away)
		nghttp2_submit_goaway(
			session, NGHTTP2_FLAG_NONE,
			nghttp2_session_get_last_proc_stream_id(session),
			NGHTTP2_NO_ERROR, NULL, 0);
	connection->is_going_away = true;
}
