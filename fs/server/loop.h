/* Reads the kernel's requests and runs them, on a fixed pool of threads. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

struct fuse_session;
struct loop;

/* The request that opens a connection. The kernel sends it only once. */
struct handshake {
	size_t size; /* 0 until it has been read */
	_Alignas(uint64_t) char request[512];
};

/*
 * Gives the session its FUSE_INIT request. The first server reads that from the
 * kernel and saves it in handshake; a restarted server replays it.
 */
bool loop_handshake(struct fuse_session *session, struct handshake *handshake,
		    GError **error);

struct loop *loop_start(struct fuse_session *session, GError **error);

/* Becomes readable when the connection ends or fails. The loop keeps it. */
int loop_ended_fd(const struct loop *loop);

/* Waits for running requests and frees loop. Fails if the connection did. */
bool loop_stop(struct loop *loop, GError **error);
