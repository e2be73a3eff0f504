/* Compares namespaces, and makes and joins the private one of "chartfs run". */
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

/* Opens this process's namespace of a kind such as "pid", or returns -1. */
int namespace_open(const char *kind);

/* Whether fd, which may be -1, is this process's namespace of that kind. */
bool namespace_is_ours(int fd, const char *kind);
