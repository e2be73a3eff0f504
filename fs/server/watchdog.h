/*
 * Notices that the filesystem process has hung, without sending it a request.
 * A caller whose request it has read cannot even be killed until it is
 * replaced.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Starts as all zeros. */
struct watchdog {
	int64_t next_check;
	uint64_t requests_read;
	unsigned idle_ticks; /* checks in a row at which requests were left */
};

/* Call it at least once a tick. Returns true once for each hang. */
bool watchdog_finds_hang(struct watchdog *watchdog, int connection);
