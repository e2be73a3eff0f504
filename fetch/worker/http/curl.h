/*
 * Makes one HTTP attempt with libcurl. http.c decides on redirects, retries
 * and which host gets a credential.
 */
#pragma once

#include "base/url.h"
#include "fetch/worker/http/http.h"

/* The files are PEM, and NULL when not given. */
struct tls_options {
	const char *ca_file;
	bool system_roots; /* trusted besides ca_file */
	bool insecure;
	const char *cert_file;
	const char *key_file;
};

/* How an attempt failed, which decides whether to retry. */
enum retry_class {
	RETRY_NEVER,
	RETRY_UNREACHABLE, /* no connection was made */
	RETRY_CUT,	   /* the connection broke or stalled */
	RETRY_UNDECODABLE, /* it may work without decoding */
};

struct http_attempt {
	/* The next two fields override the request's own. */
	const struct http_request *request;
	const struct url *url;
	const char *authorization; /* may be NULL */
	const char *proxy;	   /* as proxy_for() gives it */
	struct tls_options tls;
	enum retry_class retry_class; /* set on failure */

	/* Is told, at least once a second, how long nothing has moved. */
	void (*watch)(void *data, int64_t silence);
	void *watch_data;
	int64_t silence; /* as the attempt ended; 0 if it never began */
};

/*
 * Blocks, at most until the deadline. Only a body with a 2xx status goes to the
 * sink; of any other, the response holds the start. Errors do not name the URL.
 */
struct http_response *http_attempt_run(const struct job *job,
				       struct http_attempt *attempt,
				       GError **error);
