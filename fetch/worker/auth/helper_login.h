/*
 * Brings credential helpers into a credential. credentials_find() only lists
 * them. Once they are in use, the scope stands for the helpers and not for what
 * they give, so finding a cached chart takes no run.
 *
 * They are not in use from the start, because one "credsStore" covers every
 * registry, and a chart that it has no login for must stay public.
 */
#pragma once

#include "fetch/worker/auth/credentials.h"

/* Whether credential lists helpers that are not in use. */
bool helper_login_is_untried(const struct credential *credential);

/* The scope that credential has once its helpers are in use. */
char *helper_login_scope(const struct job *job,
			 const struct credential *credential);

/* Puts untried helpers in use, without running them. */
void helper_login_use(const struct job *job, struct credential *credential);

/*
 * Runs untried helpers, and puts them in use if one gives a login. Then returns
 * true, and sets *old_scope, unless that is NULL, to the scope that older
 * releases give that login. Blocks for half of the job's time at most, since
 * the chart may need no login.
 */
bool helper_login_try(const struct job *job, struct credential *credential,
		      char **old_scope);

/*
 * The first login that credential's helpers give, as a credential that has only
 * a secret. Sets *given to its time. See docker_helper_ask() for the rest.
 */
struct credential *helper_login_get(const struct job *job,
				    const struct credential *credential,
				    int64_t not_before, int64_t deadline,
				    int64_t *given, GError **error);
