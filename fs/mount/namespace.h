/* A mount namespace of one's own, with or without privilege. */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* Descriptors that keep another process's namespaces within reach. */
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

/* Passes this process's namespaces over a channel. */
bool namespace_send(int channel, GError **error);
bool namespace_receive(int channel, struct namespaces *out);

/* Moves this process, which has one thread, to those. */
bool namespace_join(const struct namespaces *target, GError **error);
