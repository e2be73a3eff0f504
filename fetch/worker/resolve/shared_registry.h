/*
 * The registry through which replicas share what they fetch. Both calls block
 * briefly, and do nothing unless the config names one. They only log a failure,
 * and skip the registry for a while after an outage.
 */
#pragma once

#include "fetch/worker/resolve/query.h"

/* The verified archive, or NULL. Sets *file_name to its name at the origin. */
GBytes *shared_registry_get(const struct query *query, const char *version,
			    char **file_name);

/* Skips private charts unless their source has "share = true". */
void shared_registry_put(const struct query *query,
			 const struct resolution *resolution);
