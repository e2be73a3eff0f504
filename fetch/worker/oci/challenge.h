/* Answers a registry's challenge, with a password or a token from its service.
 */
#pragma once

#include "fetch/worker/oci/registry.h"

/* An Authorization header, and how long it may be reused. */
struct challenge_answer {
	char *authorization;
	int64_t lifetime;
};

/* The access that a token is asked for, such as "repository:name:pull". */
char *challenge_scope(const struct registry *registry);

/*
 * Answers header, a WWW-Authenticate, with the secret in secret. Blocks.
 * Succeeds without an authorization if there is nothing to send.
 */
bool challenge_answer(const struct registry *registry, const char *header,
		      const struct credential *secret,
		      struct challenge_answer *answer, GError **error);
