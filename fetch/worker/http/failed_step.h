/* Tells how far a failed transfer got. Only curl.c uses this. */
#pragma once

#include "base/error.h"

#include <curl/curl.h>

/*
 * reason is libcurl's message, and proxy is the proxy's URL or NULL. Returns
 * STEP_UNKNOWN if the request was sent, since only the caller knows its
 * purpose.
 */
enum fetch_step failed_step_find(CURL *curl, CURLcode code, const char *reason,
				 const char *proxy);
