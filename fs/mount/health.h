/* Whether a mount answers, found out without ever hanging on it. */
#pragma once

#include <glib.h>
#include <stdbool.h>

struct health;

/* Does not touch path. */
struct health *health_new(const char *path);
void health_free(struct health *health);

/*
 * Sends requests to the mount that no kernel cache can answer, and blocks for
 * three seconds at most. Fails with CHARTFS_ERROR_TIMEOUT if they are not
 * answered, _NOT_FOUND if path is no FUSE mount, _UNAVAILABLE if its server
 * is gone, and _DENIED if it is somebody else's. Safe from any thread.
 */
bool health_check(struct health *health, GError **error);

typedef struct health health_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(health_t, health_free)
