/* Chooses a proxy by Go's rules, which Helm follows and libcurl does not. */
#pragma once

#include "base/url.h"

/*
 * The proxy's URL, which may hold a password, or NULL to connect directly.
 * Reads HTTP_PROXY, HTTPS_PROXY and NO_PROXY, in either case.
 */
char *proxy_for(const struct url *url);
