/*
 * The packets that two versions of chartfs exchange in a hand-over.
 * docs/handover.md describes their format and their order.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>

#define PACKET_MAX_FDS 16

/* Starts as all zeros. */
struct packet {
	char **fields; /* each is "NAME=VALUE" */
	int fds[PACKET_MAX_FDS];
	unsigned fd_count;
};

struct packet packet_new(const char *kind);

/* Frees the fields and closes the descriptors. */
void packet_clear(struct packet *packet);

bool packet_is(const struct packet *packet, const char *kind);

/* A missing field is NULL, for both functions. */
void packet_set(struct packet *packet, const char *name, const char *value);
const char *packet_get(const struct packet *packet, const char *name);

/* These put a list of "NAME=VALUE" under a prefix, and take it out again. */
void packet_set_group(struct packet *packet, const char *prefix, char **list);
char **packet_get_group(const struct packet *packet, const char *prefix);

/* Attaches a copy of fd. Does nothing if fd is -1. */
void packet_set_fd(struct packet *packet, const char *name, int fd);

/* Returns a descriptor that the caller closes, or -1. */
int packet_take_fd(struct packet *packet, const char *name);

/* The socket's own timeouts apply to all that follow. */
bool packet_send(int socket, const struct packet *packet, GError **error);

/* Sends "done" if failure is NULL, and otherwise "failed" with its message. */
void packet_send_outcome(int socket, const GError *failure);

/*
 * Fills in a new packet. Fails with the sender's reason if that is "failed",
 * with CHARTFS_ERROR_UNAVAILABLE only if the other end has closed, and also if
 * kind is not NULL and differs. peer names the sender, as in "the successor".
 */
bool packet_receive(int socket, const char *peer, const char *kind,
		    struct packet *out, GError **error);

typedef struct packet packet_t;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(packet_t, packet_clear)
