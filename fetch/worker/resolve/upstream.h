/* Resolving a request against the shared registry, mirrors and the origin. */
#pragma once

#include "fetch/worker/resolve/query.h"

/*
 * Chooses a version, downloads it unless the cached copy is still right, and
 * records both. Succeeds even if the cache cannot be written. Blocks.
 */
struct resolution *upstream_resolve(const struct query *query, GError **error);

/* The version that cached indexes of any age choose, or NULL. No request. */
char *upstream_guess(const struct query *query);
