/*
 * Asks Docker credential helpers for logins, and remembers their answers. The
 * threads that need one helper for one registry share a run.
 */
#pragma once

#include "fetch/worker/auth/docker_config.h"

#include <stdint.h>

/* With this username, the secret is an identity token. */
#define IDENTITY_TOKEN_USER "<token>"

struct helper_answer {
	char *username;
	char *secret;
	int64_t time; /* when it was given, by g_get_monotonic_time() */
};

void helper_answer_free(struct helper_answer *answer);

/*
 * Returns an answer that was given at not_before or later, and runs the helper
 * unless there is a recent one. Blocks until the deadline at most; the run goes
 * on, for those who ask later.
 *
 * If the helper fails, this sets *error and still returns its last answer, if
 * any. CHARTFS_ERROR_NOT_FOUND means that it has no login for the registry.
 * Errors name the helper, have a fix, and quote nothing that it printed.
 */
struct helper_answer *docker_helper_ask(const struct docker_helper *helper,
					int64_t not_before, int64_t deadline,
					GError **error);

typedef struct helper_answer helper_answer_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(helper_answer_t, helper_answer_free)
