/*
 * Whether this mount can identify its callers, for "chartfs status" and
 * "chartfs doctor". Every function is safe from any thread.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct visibility {
	/* Of the requests whose answers depend on who sent them. */
	uint64_t identified;
	uint64_t without_pid;
	uint64_t unreadable;

	const char *blind_because; /* NULL unless the mount is blind */
};

/* Counts one request. */
void visibility_count(bool has_pid, bool identified);

struct visibility visibility_get(void);
