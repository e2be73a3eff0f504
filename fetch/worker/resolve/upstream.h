/* Resolves a query over the network: shared registry, mirrors, then origin. */
#pragma once

#include "fetch/worker/resolve/query.h"

/*
 * Chooses a version, downloads it unless the cached copy is still right, and
 * records both. Succeeds even if the cache cannot be written. Blocks.
 */
struct resolution *upstream_resolve(const struct query *query, GError **error);

/*
 * The version that the cached index selects, however old that is; or NULL.
 * Sets *ambiguous, which starts false, if Helm's choice cannot be predicted.
 */
char *upstream_select_cached(const struct query *query, bool *ambiguous);

/*
 * Whether cause, the error of upstream_resolve(), is the origin's own word that
 * it has no such version.
 */
bool upstream_has_dropped(const struct query *query, const GError *cause);

/* Opens one of the URLs that config_mirrors() gives for the query's source. */
struct source *upstream_open_mirror(const struct query *query, const char *url,
				    GError **error);
