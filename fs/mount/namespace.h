/* Creates and joins the private mount namespace of "chartfs run". */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* Descriptors for another process's namespaces. */
struct namespaces {
	int user;
	int mount;
};

/*
 * Moves this process, which has one thread, to a mount namespace whose changes
 * nobody else sees. Without privilege that takes a user namespace too, in
 * which the ids stay the same. A failure may leave it halfway.
 */
bool namespace_enter(GError **error);

/* Passes this process's namespaces over a socket. */
bool namespace_send(int socket, GError **error);
bool namespace_receive(int socket, struct namespaces *out);

/* Moves this process, which has one thread, into the target namespaces. */
bool namespace_join(const struct namespaces *target, GError **error);
