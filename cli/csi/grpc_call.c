#include "cli/csi/grpc_call.h"

#include <string.h>

/* A message starts with a flag for compression, and its size in four bytes. */
#define PREFIX_SIZE 5

void grpc_call_init(struct grpc_call *call)
{
	*call = (struct grpc_call){ .request = g_byte_array_new(),
				    .reply = g_byte_array_new() };
}

void grpc_call_clear(struct grpc_call *call)
{
	g_byte_array_unref(call->request);
	g_byte_array_unref(call->reply);
	g_free(call->message);
}

void grpc_call_fail(struct grpc_call *call, enum grpc_status status,
		    const char *format, ...)
{
	va_list args;

	va_start(args, format);
	g_free(call->message);
	call->message = g_strdup_vprintf(format, args);
	call->status = status;
	va_end(args);
}

/* Returns the place for a message of this size, after its prefix. */
static uint8_t *reserve_reply(struct grpc_call *call, size_t size)
{
	uint32_t encoded = GUINT32_TO_BE(size);

	g_byte_array_set_size(call->reply, PREFIX_SIZE + size);
	call->reply->data[0] = 0;
	memcpy(call->reply->data + 1, &encoded, sizeof(encoded));
	return call->reply->data + PREFIX_SIZE;
}

void grpc_call_reply(struct grpc_call *call, const ProtobufCMessage *reply)
{
	size_t size = protobuf_c_message_get_packed_size(reply);

	protobuf_c_message_pack(reply, reserve_reply(call, size));
}

static size_t declared_size(const GByteArray *request)
{
	uint32_t encoded = 0;

	if (request->len >= PREFIX_SIZE)
		memcpy(&encoded, request->data + 1, sizeof(encoded));
	return GUINT32_FROM_BE(encoded);
}

void grpc_call_receive(struct grpc_call *call, const void *bytes, size_t size)
{
	g_byte_array_append(call->request, bytes, size);
	if (call->request->len > PREFIX_SIZE + GRPC_MAX_MESSAGE_SIZE ||
	    declared_size(call->request) > GRPC_MAX_MESSAGE_SIZE)
		grpc_call_fail(call, GRPC_RESOURCE_EXHAUSTED,
			       "the request is larger than %d bytes",
			       GRPC_MAX_MESSAGE_SIZE);
}

static ProtobufCMessage *decode(struct grpc_call *call)
{
	const GByteArray *request = call->request;
	size_t size = declared_size(request);

	if (request->len != PREFIX_SIZE + size) {
		grpc_call_fail(call, GRPC_INTERNAL,
			       "the request is not one whole message");
		return NULL;
	}
	if (request->data[0] != 0) {
		grpc_call_fail(call, GRPC_UNIMPLEMENTED,
			       "compressed requests are not supported");
		return NULL;
	}

	ProtobufCMessage *message =
		protobuf_c_message_unpack(call->method->request_type, NULL,
					  size, request->data + PREFIX_SIZE);
	if (!message)
		grpc_call_fail(call, GRPC_INTERNAL,
			       "the request cannot be decoded");
	return message;
}

void grpc_call_run(struct grpc_call *call, void *data)
{
	ProtobufCMessage *request = decode(call);
	if (!request)
		return;

	reserve_reply(call, 0);
	call->method->handle(data, request, call);
	protobuf_c_message_free_unpacked(request, NULL);
}

const char *grpc_status_name(enum grpc_status status)
{
	static const char *const names[] = {
		[GRPC_OK] = "OK",
		[GRPC_INVALID_ARGUMENT] = "InvalidArgument",
		[GRPC_ALREADY_EXISTS] = "AlreadyExists",
		[GRPC_PERMISSION_DENIED] = "PermissionDenied",
		[GRPC_RESOURCE_EXHAUSTED] = "ResourceExhausted",
		[GRPC_ABORTED] = "Aborted",
		[GRPC_UNIMPLEMENTED] = "Unimplemented",
		[GRPC_INTERNAL] = "Internal",
		[GRPC_UNAVAILABLE] = "Unavailable",
	};

	return names[status];
}
