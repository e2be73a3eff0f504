#include "fs/server/watchdog.h"

#include "base/metrics.h"
#include "base/timing.h"

#include <poll.h>

static bool has_requests(int connection)
{
	struct pollfd wanted = { .fd = connection, .events = POLLIN };

	return poll(&wanted, 1, 0) > 0 && wanted.revents & POLLIN;
}

/* Counts checks and not time, so that a paused container is not a hang. */
bool watchdog_finds_hang(struct watchdog *watchdog, int connection)
{
	int64_t now = g_get_monotonic_time();
	if (now < watchdog->next_check)
		return false;

	/* The margin allows for a tick that comes a little early. */
	watchdog->next_check = now + MILLISECONDS(SUPERVISOR_TICK_MS) * 9 / 10;

	uint64_t requests_read = metrics_get(METRIC_FUSE_REQUESTS);
	if (requests_read == watchdog->requests_read &&
	    has_requests(connection))
		watchdog->idle_ticks++;
	else
		watchdog->idle_ticks = 0;
	watchdog->requests_read = requests_read;
	if (watchdog->idle_ticks < HUNG_SERVER_TICKS)
		return false;

	watchdog->idle_ticks = 0;
	return true;
}
