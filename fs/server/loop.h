/* Reads the kernel's requests and runs them, on a fixed pool of threads. */
#pragma once

#include <glib.h>
#include <stdbool.h>

struct fuse_session;
struct loop;

/*
 * Gives the session its FUSE_INIT request, which the kernel sends only once.
 * The first filesystem process records it, and later ones read that record.
 */
bool loop_handshake(struct fuse_session *session, GError **error);

struct loop *loop_start(struct fuse_session *session, GError **error);

/* Becomes readable when the connection ends or fails. The loop keeps it. */
int loop_ended_fd(const struct loop *loop);

/* Waits for running requests and frees loop. Fails if the connection did. */
bool loop_stop(struct loop *loop, GError **error);
