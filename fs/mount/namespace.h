/* A mount namespace of one's own, with or without privilege. */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* Descriptors that keep another process's namespaces within reach. */
struct enclosure {
	int user;
	int mount;
};

/*
 * Moves this process, which has one thread, to a mount namespace whose changes
 * nobody else sees. Without privilege that takes a user namespace too, in
 * which the ids stay the same. A failure may leave it halfway.
 */
bool enclosure_enter(GError **error);

/* Passes this process's namespaces over a channel. */
bool enclosure_send(int channel, GError **error);
bool enclosure_receive(int channel, struct enclosure *out);

/* Moves this process, which has one thread, to those. */
bool enclosure_join(const struct enclosure *target, GError **error);
