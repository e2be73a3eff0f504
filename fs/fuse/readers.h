/*
 * The processes that are reading one projection. Tools hold no descriptor
 * between files, so this is how its content is known to be wanted as it is. A
 * lease ends with its process, or a while after its last use. The owner locks.
 */
#pragma once

#include "base/timing.h"

#include <glib.h>
#include <stdbool.h>
#include <sys/types.h>

/* Empty when zeroed. */
struct readers {
	GSList *list;
};

void readers_clear(struct readers *leases);

/* Takes or renews one. Returns false if there was none until now. */
bool readers_take(struct readers *leases, pid_t process);

/* Drops those that have ended. */
void readers_prune(struct readers *leases);

bool readers_any(const struct readers *leases);

/* Whether one belongs to a process that can be watched. */
bool readers_any_known(const struct readers *leases);
