/* Repository URLs: their identity, and how Helm joins references to them. */
#pragma once

#include <glib.h>
#include <stdbool.h>

enum url_kind {
	URL_UNSUPPORTED,
	URL_HELM, /* http:// or https:// */
	URL_OCI,
	URL_GIT, /* helm-git's git+SCHEME:// */
};

enum url_kind url_kind(const char *url);

/*
 * One spelling for all that mean the same repository: no userinfo, default
 * port or trailing slash, and the scheme and host in lower case. The query
 * stays, and may be a secret. Sets CHARTFS_ERROR_INVALID.
 */
char *url_identity(const char *url, GError **error);

/* Safe to show or store: without userinfo or secret query. Never fails. */
char *url_redact(const char *url);

/* Resolves "index.yaml" or an index entry's URL exactly as Helm does. */
char *url_resolve(const char *repository, const char *reference,
		  GError **error);

/* Same scheme, host and port, with default ports equal. */
bool url_same_origin(const char *a, const char *b);
