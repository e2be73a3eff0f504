/* Resolving a request against the shared registry, mirrors and the origin. */
#pragma once

#include "fetch/worker/resolve/query.h"

/*
 * Chooses a version, downloads it unless the cached copy is still right, and
 * records both. Succeeds even if the cache cannot be written. Blocks.
 */
struct resolution *origin_resolve(const struct lookup *lookup, GError **error);

/* The version that cached indexes of any age choose, or NULL. No request. */
char *origin_guess(const struct lookup *lookup);
