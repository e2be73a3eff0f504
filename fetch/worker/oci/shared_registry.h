/*
 * The registry through which replicas share what they fetch. Both calls do
 * nothing unless the config names one; a failure is logged, never returned,
 * and after one the registry is left alone for a while.
 */
#pragma once

#include "fetch/worker/auth/credentials.h"
#include "fetch/worker/common/job.h"

#include <glib.h>

struct shared_key {
	const char *repository; /* the origin */
	const char *name;
	const char *version;
	const struct credential *credential; /* the origin's */
};

/*
 * The verified archive, or NULL. Sets *file_name to the name that the origin
 * gave it. Blocks, briefly.
 */
GBytes *shared_registry_get(const struct job *job, const struct shared_key *key,
			    char **file_name);

/* Passes over private charts unless their source opts in. Blocks, briefly. */
void shared_registry_put(const struct job *job, const struct shared_key *key,
			 const char *file_name, GBytes *archive);
