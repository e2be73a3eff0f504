/* Sends requests to one repository of an OCI registry, and logs in to it. */
#pragma once

#include "fetch/worker/http/http.h"

enum registry_role {
	REGISTRY_ORIGIN,
	/* The shared registry skips the allow list and is not retried. */
	REGISTRY_SHARED_PULL,
	REGISTRY_SHARED_PUSH,
};

/* For one thread, and no longer than the job and the credential last. */
struct registry {
	const struct job *job;
	enum registry_role role;
	char *origin;		      /* "https://host" */
	char *name;		      /* "team/chart"; "" for a login */
	struct credential credential; /* a shallow copy, bound to origin */
};

/*
 * repository is "oci://host/path/chart", and credential may be NULL. Applies
 * the allow list; makes no request.
 */
struct registry *registry_open(const struct job *job, const char *repository,
			       const struct credential *credential,
			       enum registry_role role, GError **error);
void registry_free(struct registry *registry);

/* The URL of something such as ("manifests", "1.0.0"). */
char *registry_url(const struct registry *registry, const char *kind,
		   const char *reference);

/* http_send() with this Authorization header, or with none for NULL. */
struct http_response *registry_send_as(const struct registry *registry,
				       const struct http_request *request,
				       const char *authorization,
				       GError **error);

/*
 * http_send(), answering a challenge if one comes. The answer is remembered,
 * so that later requests, by any thread, need not be challenged. It is renewed
 * on a 401 or 403, if need be by running a credential helper again.
 */
struct http_response *registry_send(const struct registry *registry,
				    const struct http_request *request,
				    GError **error);

/* registry_send(), where any status but the expected one is an error. */
struct http_response *registry_expect(const struct registry *registry,
				      const struct http_request *request,
				      enum http_status expected,
				      GError **error);

/*
 * Whether the registry at the credential's origin, "oci://host", accepts it.
 * Sets CHARTFS_ERROR_DENIED for a refusal. Blocks.
 */
bool registry_log_in(const struct job *job, const struct credential *credential,
		     GError **error);

typedef struct registry registry_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(registry_t, registry_free)
