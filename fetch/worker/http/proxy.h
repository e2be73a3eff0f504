/* Chooses the proxy for a request. */
#pragma once

#include "base/url.h"
#include "fetch/worker/auth/credentials.h"

/*
 * Sets *proxy to what proxy_url_normalise() gives, which may hold a password,
 * or to NULL for a direct connection. credential is that of the source for
 * whose sake url is asked, and may be NULL. Its proxy comes before those of
 * HTTP_PROXY and HTTPS_PROXY. Sets CHARTFS_ERROR_INVALID.
 */
bool proxy_for(const struct config *config, const struct credential *credential,
	       const struct url *url, char **proxy, GError **error);
