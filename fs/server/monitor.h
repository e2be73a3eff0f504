/* How a mount is watched from outside: metrics, health and status. */
#pragma once

#include "fs/fuse/filesystem.h"

struct monitor;

struct monitor_options {
	struct engine *engine;
	const char *cache;
	const char *mount_path; /* NULL if it cannot be reached from here */
	const char *metrics_address; /* ADDR:PORT, or NULL not to listen */
	const struct filesystem_type *type;
	void *filesystem;
	unsigned restart_count;
};

/* Copies options. Starts threads: fork first. */
struct monitor *monitor_start(const struct monitor_options *options,
			      GError **error);
void monitor_stop(struct monitor *monitor);
