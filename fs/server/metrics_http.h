/* The HTTP server that --metrics starts, for /metrics and /healthz. */
#pragma once

#include <glib.h>
#include <stdbool.h>

struct metrics_http;

/* Both are called from the server's threads, several at a time. */
struct metrics_http_pages {
	void (*metrics)(void *data, GString *out);
	bool (*health)(void *data, GError **error);
	void *data;
};

/*
 * address is HOST:PORT, [IPV6]:PORT, or :PORT for every interface; port 0
 * takes a free one. Copies pages. Starts threads.
 */
struct metrics_http *metrics_http_start(const char *address,
					const struct metrics_http_pages *pages,
					GError **error);

/*
 * The two halves of that, for a socket that is to outlive the server. The
 * first returns -1 on failure, and the second takes the socket.
 */
int metrics_http_listen(const char *address, GError **error);
struct metrics_http *metrics_http_serve(int socket, const char *address,
					const struct metrics_http_pages *pages,
					GError **error);

/* Waits for the requests that are being answered. */
void metrics_http_stop(struct metrics_http *server);

/* Where it listens, with the port that it got. */
const char *metrics_http_address(const struct metrics_http *server);
