/* Words a failed fetch for people: which source it was, and how to fix it. */
#pragma once

#include "base/error.h"
#include "base/request.h"

/*
 * The URL of the repository, registry or git repository that a chart's
 * repository or a git remote lies in. It is canonical, and holds no secret.
 */
char *advice_source(const char *url);

/* Such as "SOURCE fails at the tls step". */
char *advice_failure(const char *source, enum fetch_step step);

/* Whether the fetch failed before the source would serve it anything. */
bool advice_blames_access(const GError *error);

/* What to do about error, which fetching from url gave. Never NULL. */
char *advice_fix(const char *url, const GError *error);

/* Words an error that fails closed: the chart, the cause and the fix. */
GError *advice_refusal(const struct request *request, const GError *cause);

/* The warning for a request whose lock lacks it. */
char *advice_not_locked(const struct request *request);

/* The fix for an archive that is not the locked one. */
char *advice_update_lock(const char *name);
