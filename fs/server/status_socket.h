/*
 * The sockets that "chartfs status" reads. Each mount keeps one in its cache's
 * mounts/ directory. When its owner or root connects, it sends one JSON object.
 * It reads nothing from anyone.
 */
#pragma once

#include <glib.h>
#include <jansson.h>

/* Under this key, a pod's mount reports its /metrics page to the CSI driver. */
#define STATUS_METRICS_KEY "metrics_page"

struct status_socket;

/* Returns a new reference. Called from the socket's thread. */
typedef json_t *status_socket_reporter(void *data);

/* Starts a thread. Removes the sockets of mounts that have died. */
struct status_socket *status_socket_start(const char *cache,
					  status_socket_reporter *report,
					  void *data, GError **error);
void status_socket_stop(struct status_socket *status);

/*
 * Asks every mount on the cache for its report, and returns them as an array.
 * A mount that refuses, or is silent for three seconds, is there as
 * {"socket": NAME, "error": MESSAGE}. Changes nothing.
 */
json_t *status_socket_ask_all(const char *cache, GError **error);
