/* Docker's config.json, whose format Helm's registry config shares. */
#pragma once

#include "fetch/worker/auth/credentials.h"

/*
 * Fills a blank credential for the registry of an oci:// URL. May run a
 * credential helper, and so block until the job's deadline.
 */
bool docker_config_find(const struct job *job, const char *path,
			const char *url, struct credential *found,
			GError **error);
