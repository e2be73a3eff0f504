/*
 * Control sockets. Each mount keeps one in its cache's mounts/ directory, and
 * sends one JSON object to its owner or root when they connect. It reads
 * nothing from anyone.
 */
#pragma once

#include <glib.h>
#include <jansson.h>

struct control;

/* Returns a new reference. Called from the socket's thread. */
typedef json_t *control_reporter(void *data);

/* Starts a thread. Removes the sockets of mounts that have died. */
struct control *control_start(const char *cache, control_reporter *report,
			      void *data, GError **error);
void control_stop(struct control *control);

/*
 * Asks every mount on the cache for its report, and returns them as an array.
 * A mount that refuses, or is silent for three seconds, is there as
 * {"socket": NAME, "error": MESSAGE}. Changes nothing.
 */
json_t *control_ask_all(const char *cache, GError **error);
