/*
 * The processes that are reading one projection. Tools hold no descriptor
 * between files, so this is how its content is known to be wanted as it is. A
 * lease ends with its process, or a while after its last use. The owner locks.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <sys/types.h>

#define LEASE_TIME (120 * G_TIME_SPAN_SECOND)

/* Empty when zeroed. */
struct leases {
	GSList *list;
};

void leases_clear(struct leases *leases);

/* Takes or renews one. Returns false if there was none until now. */
bool leases_take(struct leases *leases, pid_t process);

/* Drops those that have ended. */
void leases_prune(struct leases *leases);

bool leases_any(const struct leases *leases);

/* Whether one belongs to a process that can be watched. */
bool leases_any_known(const struct leases *leases);
