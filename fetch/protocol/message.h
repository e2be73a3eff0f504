/*
 * The messages between an engine and its worker, over a SOCK_SEQPACKET pair.
 * Each is one packet, so any thread may send and none is ever half-read. A body
 * too large for a packet travels in a memory file. Both ends are one binary,
 * and the format is private to it.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* The worker finds its end of the pair here. */
#define WORKER_FD 3

#define MESSAGE_FDS 2

enum message_kind {
	/* To the worker. All but the first get one answer, with the same id. */
	MESSAGE_SETTINGS, /* SETTINGS_FORMAT, and the metrics' descriptor */
	MESSAGE_FETCH,	  /* FETCH_REQUEST_TYPE in calls.h */
	MESSAGE_CALL,	  /* CALL_TYPE */
	MESSAGE_TRIM,
	MESSAGE_PING,

	/* From the worker. */
	MESSAGE_REPLY,
	MESSAGE_FAILURE, /* see message_error(); id 0 if it could not start */
	MESSAGE_RESTART, /* asks to be replaced by a new process */
	MESSAGE_NEEDS_RUNNER, /* the same, to get a helper runner */
	MESSAGE_PROGRESS, /* bytes are arriving for the message with this id */
	MESSAGE_DETACHED, /* it goes on alone, now that the engine has hung up
			   */
};

/* What becomes of a transfer whose bytes still arrive at the deadline. */
enum slow_transfers {
	SLOW_TRANSFERS_CONTINUE, /* the wait ends; it lasts while the engine
				    does */
	SLOW_TRANSFERS_DETACH,	 /* the same, but it outlives the engine */
	SLOW_TRANSFERS_AWAIT,	 /* the wait goes on too */
};

/*
 * The cache, the config's path and text, offline, ambient, the log's level and
 * format, an enum slow_transfers, and the user to become or 0.
 */
#define SETTINGS_FORMAT "(^aym^ay@aybbuuuu)"

/* An enum engine_call and its arguments. */
#define CALL_TYPE "(uv)"

struct message {
	enum message_kind kind;
	uint64_t id;
	int64_t deadline; /* by g_get_monotonic_time() */
	GVariant *body;	  /* not floating; may be NULL */
	int fds[MESSAGE_FDS];
};

#define MESSAGE_NEW(k) ((struct message){ .kind = (k), .fds = { -1, -1 } })

/* Releases the body and closes the descriptors. */
void message_clear(struct message *message);

/* Returns a floating value that holds error, with its step and fix. */
GVariant *message_pack_error(const GError *error);

/* Never NULL, even if value is NULL or malformed. */
GError *message_unpack_error(GVariant *value);

/* Sends a MESSAGE_FAILURE that carries error. Returns false with errno set. */
bool message_send_error(int socket, uint64_t id, const GError *error);

/* The error that a MESSAGE_FAILURE carries. Never NULL. */
GError *message_error(const struct message *message);

/* Blocks if the socket does. Returns false with errno set. */
bool message_send(int socket, const struct message *message);

enum message_status {
	RECEIVE_OK,
	RECEIVE_INCOMPLETE, /* only the kind and id could be taken; see errno */
	RECEIVE_EMPTY,	    /* nothing is waiting on a non-blocking socket */
	RECEIVE_CLOSED,	    /* or the packet is malformed */
};

/* Fills in a new message. Trusts nothing about the sender. */
enum message_status message_receive(int socket, struct message *message);

typedef struct message message_t;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(message_t, message_clear)
