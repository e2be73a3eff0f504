#include "fetch/worker/http/failed_step.h"

#include <string.h>

static bool has_passed(CURL *curl, CURLINFO stage)
{
	curl_off_t time = 0;

	curl_easy_getinfo(curl, stage, &time);
	return time > 0;
}

static bool is_tls_failure(CURLcode code, const char *reason)
{
	switch (code) {
	case CURLE_PEER_FAILED_VERIFICATION:
	case CURLE_SSL_CACERT_BADFILE:
	case CURLE_SSL_CERTPROBLEM:
	case CURLE_SSL_CIPHER:
	case CURLE_SSL_CONNECT_ERROR:
		return true;
	default:
		/* TLS 1.3 refuses a client certificate after the handshake. */
		return strstr(reason, " alert ") != NULL;
	}
}

static bool has_tunnel(CURL *curl)
{
	long status = 0;

	curl_easy_getinfo(curl, CURLINFO_HTTP_CONNECTCODE, &status);
	return status / 100 == 2;
}

enum fetch_step failed_step_find(CURL *curl, CURLcode code, const char *reason,
				 const char *proxy)
{
	if (code == CURLE_COULDNT_RESOLVE_HOST)
		return STEP_NAME;

	/* Until an HTTP proxy has opened a tunnel, any handshake is with it. */
	bool is_at_proxy =
		proxy && !g_str_has_prefix(proxy, "socks") && !has_tunnel(curl);
	if (is_tls_failure(code, reason))
		return is_at_proxy ? STEP_PROXY : STEP_TLS;

	long sent = 0;
	curl_easy_getinfo(curl, CURLINFO_REQUEST_SIZE, &sent);
	if (sent > 0 && has_passed(curl, CURLINFO_PRETRANSFER_TIME_T))
		return STEP_UNKNOWN;
	if (proxy)
		return has_tunnel(curl) ? STEP_TLS : STEP_PROXY;

	/* libcurl cannot tell a silent handshake from a silent connect(). */
	return has_passed(curl, CURLINFO_NAMELOOKUP_TIME_T) ||
			       code == CURLE_COULDNT_CONNECT
		       ? STEP_CONNECT
		       : STEP_NAME;
}
