/* Runs Docker's credential helpers, such as docker-credential-ecr-login. */
#pragma once

#include "fetch/worker/auth/credentials.h"

/*
 * Runs docker-credential-NAME for server, and fills found, which is blank. path
 * is the config file that names the helper. Blocks, within the job's deadline.
 * An answer is reused for a minute, and for longer while the helper fails. A
 * failure is only logged, since the chart may be public.
 */
void docker_helper_ask(const struct job *job, const char *path,
		       const char *name, const char *server,
		       struct credential *found);
