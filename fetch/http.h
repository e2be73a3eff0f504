/*
 * HTTP requests under the project's rules: the deadline, retries, the allow
 * list, offline, proxies, redirects and a limit on connections per host.
 */
#pragma once

#include "fetch/credentials.h"
#include "fetch/job.h"

#include <glib.h>

/* Where a successful response's body goes as it arrives. */
struct http_sink {
	bool (*write)(void *data, const void *bytes, size_t size,
		      GError **error);
	/* Forgets what was written, before a retry. */
	bool (*reset)(void *data, GError **error);
	void *data;
};

struct http_request {
	const char *url;
	const struct credential *credential; /* may be NULL */
	const char *const *headers;	     /* "Name: value", NULL-ended */
	bool decode;		      /* ask for and undo Content-Encoding */
	uint64_t max_size;	      /* of the body, once decoded */
	const char *limit_name;	      /* names max_size in the error */
	const struct http_sink *sink; /* NULL: collect in the response */
};

struct http_response {
	long status;
	GBytes *body; /* NULL if a sink took it */
};

/* Connections that are kept for reuse. Safe from any thread. */
struct http *http_new(void);
void http_free(struct http *http);

/* Blocks. Any final status but 200 and 304 is an error that names the URL. */
struct http_response *http_get(const struct job *job,
			       const struct http_request *request,
			       GError **error);

/* The value of a header of the final response, or NULL. */
const char *http_response_header(const struct http_response *response,
				 const char *name);
void http_response_free(struct http_response *response);

typedef struct http_response http_response_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(http_response_t, http_response_free)
