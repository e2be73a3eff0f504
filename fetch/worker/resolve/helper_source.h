/*
 * Decides where a chart is filed when its registry has a credential helper:
 * under the helper if that has ever given a login for the chart, and else as if
 * there were no helper. See also fetch/worker/auth/helper_login.h.
 *
 * source is the query's own, or a mirror of it. The first two functions may
 * change its key, and do nothing if it has no untried helper.
 */
#pragma once

#include "fetch/worker/resolve/query.h"

/* Puts the helper in use if the chart is filed under it. Runs no helper. */
void helper_source_recall(const struct query *query, struct source *source);

/*
 * Call this before asking the origin. Failing helper_source_recall(), it runs
 * the helper. If that gives a login, what was cached without the helper, or by
 * an older release with that login, is filed under the helper too.
 */
void helper_source_try(const struct query *query, struct source *source);

/*
 * Whether record was downloaded with credential as its second one. Runs a
 * helper only for a record that may be an older release's, which it updates.
 */
bool helper_source_opens(const struct query *query, const struct record *record,
			 struct credential *credential);
