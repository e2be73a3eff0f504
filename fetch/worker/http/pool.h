/* Keeps connections for reuse, and limits them per host. Thread-safe. */
#pragma once

#include "base/digest.h"

#include <glib.h>

/* The right to one connection to a host, and the connection if it is open. */
struct slot {
	void *connection; /* NULL until the holder sets it */
	char *host;
	struct digest identity;
	int64_t idle_since;
};

/* The pool lasts as long as the process. */
struct pool *pool_new(GDestroyNotify close_connection);

/*
 * Waits until fewer than limit slots of host are taken. Any connection in the
 * slot was made under the same identity. Returns NULL at the deadline.
 */
struct slot *pool_take(struct pool *pool, const char *host,
		       const struct digest *identity, uint64_t limit,
		       int64_t deadline);
void pool_give_back(struct pool *pool, struct slot *slot);
