/* One unary gRPC call: its framing, its handler and its status. */
#pragma once

#include <glib.h>
#include <protobuf-c/protobuf-c.h>
#include <stdbool.h>

/* gRPC's usual limit, and four times that of a Kubernetes Secret. */
#define GRPC_MAX_MESSAGE_SIZE (4 << 20)

/* The status codes that we send. */
enum grpc_status {
	GRPC_OK = 0,
	GRPC_INVALID_ARGUMENT = 3,
	GRPC_ALREADY_EXISTS = 6,
	GRPC_PERMISSION_DENIED = 7,
	GRPC_RESOURCE_EXHAUSTED = 8,
	GRPC_ABORTED = 10,
	GRPC_UNIMPLEMENTED = 12,
	GRPC_INTERNAL = 13,
	GRPC_UNAVAILABLE = 14,
};

struct grpc_call;

struct grpc_method {
	const char *path; /* "/package.Service/Method" */
	const ProtobufCMessageDescriptor *request_type;
	/* May block. If it sets no outcome, the reply is an empty message. */
	void (*handle)(void *data, const void *request, struct grpc_call *call);
};

struct grpc_call {
	const struct grpc_method *method; /* NULL if it is unknown */
	GByteArray *request;		  /* as received, with its prefix */

	/* The outcome. */
	enum grpc_status status;
	char *message;	   /* unless the status is GRPC_OK */
	GByteArray *reply; /* with its prefix, if the status is GRPC_OK */
};

void grpc_call_init(struct grpc_call *call);
void grpc_call_clear(struct grpc_call *call);

/* Adds bytes to the request. Fails the call if they exceed the limit. */
void grpc_call_receive(struct grpc_call *call, const void *bytes, size_t size);

/* Decodes the complete request, runs the handler, and sets the outcome. */
void grpc_call_run(struct grpc_call *call, void *data);

/* A handler sets the outcome with one of these. */
void grpc_call_reply(struct grpc_call *call, const ProtobufCMessage *reply);
void grpc_call_fail(struct grpc_call *call, enum grpc_status status,
		    const char *format, ...) G_GNUC_PRINTF(3, 4);

/* The name that gRPC's libraries print, such as "InvalidArgument". */
const char *grpc_status_name(enum grpc_status status);
