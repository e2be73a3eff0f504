/*
 * The registry through which replicas share what they fetch. Both calls block
 * briefly, and do nothing unless the config names one. They only log a failure,
 * and skip the registry for a while after an outage.
 */
#pragma once

#include "base/json.h"
#include "fetch/worker/resolve/query.h"

/*
 * The verified archive, or NULL. Sets *file_name to its name at the origin, and
 * adds to signatures any that came with it, unchecked.
 */
GBytes *shared_registry_get(const struct query *query, const char *version,
			    char **file_name, json_t *signatures);

/* Skips private charts unless their source has "share = true". */
void shared_registry_put(const struct query *query,
			 const struct resolution *resolution);
