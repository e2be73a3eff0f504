/* The HTTP server behind --metrics. */
#pragma once

#include <glib.h>
#include <stdbool.h>

struct exporter;

/* Both are called from the exporter's threads, several at a time. */
struct exporter_pages {
	void (*metrics)(void *data, GString *out);
	bool (*health)(void *data, GError **error);
	void *data;
};

/*
 * address is HOST:PORT, [IPV6]:PORT, or :PORT for every interface; port 0
 * takes a free one. Copies pages. Starts threads.
 */
struct exporter *exporter_start(const char *address,
				const struct exporter_pages *pages,
				GError **error);

/* Waits for the requests that are being answered. */
void exporter_stop(struct exporter *exporter);

/* Where it listens, with the port that it got. */
const char *exporter_address(const struct exporter *exporter);
