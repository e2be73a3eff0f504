/*
 * Restricts what the worker may do. The steps apply only to the calling thread
 * and those that it starts later, so take them before starting any.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* Drops every capability, and the means to regain one by running a program. */
bool sandbox_drop_privileges(GError **error);

/*
 * Makes socket() fail, where the kernel has seccomp. It is for a child of the
 * worker that is to stay off the network, and is safe after fork().
 */
void sandbox_forbid_sockets(void);

/*
 * Forbids writing anywhere but below directory and to /dev/null, and since
 * Linux 6.12 signalling other processes. Succeeds, and does nothing, where
 * Landlock is missing, disabled or older than Linux 5.19. directory may be
 * NULL.
 */
bool sandbox_confine(const char *directory, GError **error);
