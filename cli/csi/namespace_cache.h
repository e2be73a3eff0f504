/*
 * Gives each Kubernetes namespace a cache, and a user that owns it. That user
 * runs the namespace's workers, so they can read no other's charts or Secrets.
 */
#pragma once

#include "cli/csi/settings.h"

/* How many user ids, from first_uid on, the namespaces may get. */
#define WORKER_UID_COUNT 10000

char *namespace_cache_path(const struct driver_settings *settings,
			   const char *namespace);

/* Creates the cache if need be. Its group has the same number as *user. */
bool namespace_cache_prepare(const struct driver_settings *settings,
			     const char *namespace, uid_t *user,
			     GError **error);
