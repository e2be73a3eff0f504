/* Adds the nearest chart or versions to the error for one that is missing. */
#pragma once

#include "fetch/worker/resolve/query.h"

/*
 * entries are those of the query's chart in via's index. Does nothing unless
 * *error is CHARTFS_ERROR_NOT_FOUND. Makes no request.
 */
void suggestion_add(const struct query *query, const struct source *via,
		    const struct index_entries *entries, GError **error);

/* The same for a tag. Asks via for its tags only if the request allows that. */
void suggestion_add_for_tag(const struct query *query, const struct source *via,
			    GError **error);
