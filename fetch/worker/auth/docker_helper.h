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
 * An answer that was given at not_before or later: a recent one, or else a new
 * one, or while the helper fails the last one that it gave. Blocks
 * until the deadline at most; the run goes on, for those who ask later.
 *
 * Sets CHARTFS_ERROR_NOT_FOUND if the helper has no login for the registry.
 * Messages name the helper, and quote nothing that it printed.
 */
struct helper_answer *docker_helper_ask(const struct docker_helper *helper,
					int64_t not_before, int64_t deadline,
					GError **error);

typedef struct helper_answer helper_answer_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(helper_answer_t, helper_answer_free)
