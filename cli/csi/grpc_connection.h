/*
 * Speaks HTTP/2 with one gRPC client, and turns its streams into calls. Nothing
 * here blocks. Use a connection from one thread.
 */
#pragma once

#include "cli/csi/grpc_call.h"

struct grpc_connection;

struct grpc_stream {
	struct grpc_call call;
	struct grpc_connection *connection; /* NULL once the client has left */
	int32_t id;
	bool is_running;  /* it is out for grpc_call_run() */
	bool is_answered; /* the rest of the request is discarded */
	bool is_post;
	bool has_grpc_type;
	size_t sent; /* of the reply */
};

struct grpc_service {
	const struct grpc_method *methods; /* ended by a NULL path */
	/* Is told the outcome of every call, before the client is. */
	void (*observe)(void *data, const struct grpc_call *call);
	void *data;
};

/* Gets each stream whose request is complete; see grpc_stream_finish(). */
typedef void grpc_stream_runner(struct grpc_stream *stream, void *data);

/* Takes fd, which is non-blocking. */
struct grpc_connection *grpc_connection_new(int fd,
					    const struct grpc_service *service,
					    grpc_stream_runner *run,
					    void *data);
void grpc_connection_free(struct grpc_connection *connection);

/* What to give poll(). */
GPollFD grpc_connection_wanted(const struct grpc_connection *connection);

/* Reads and writes what it can. Returns false once the connection is over. */
bool grpc_connection_exchange(struct grpc_connection *connection);

/* Tells the client to start no more calls here. May be repeated. */
void grpc_connection_go_away(struct grpc_connection *connection);

/* Queues the outcome of a stream that has run, and gives the stream back. */
void grpc_stream_finish(struct grpc_stream *stream,
			const struct grpc_service *service);
