/*
 * Reads proxy URLs and NO_PROXY lists by Go's rules, which Helm and Argo CD
 * follow and libcurl does not.
 */
#pragma once

#include "base/url.h"

/*
 * Respells a proxy as "SCHEME://[USER:PASSWORD@]HOST:PORT", which libcurl and
 * git read as Go reads text. The login is percent-escaped. Sets
 * CHARTFS_ERROR_INVALID, with a message that repeats no part of text.
 */
char *proxy_url_normalise(const char *text, GError **error);

/* Whether the scheme, if any, is one that Go knows. Others count as http. */
bool proxy_url_has_known_scheme(const char *text);

/* "SCHEME://HOST:PORT", or "(malformed)". It is safe to show for any text. */
char *proxy_url_redact(const char *text);

/* Whether a comma-separated list, which may be NULL, exempts url. */
bool no_proxy_covers(const char *list, const struct url *url);

/* Whether one entry of such a list can match a host. Go skips the others. */
bool no_proxy_entry_is_valid(const char *entry);
