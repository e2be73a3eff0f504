/* Reports a mount's metrics, health and status to other programs. */
#pragma once

#include "fs/server/session.h"

struct monitor;

/* Borrows its arguments. Starts threads: fork first. */
struct monitor *monitor_start(const struct session_options *options,
			      struct engine *engine, void *filesystem,
			      GError **error);
void monitor_stop(struct monitor *monitor);
