/*
 * The helper runner is a process that runs Docker credential helpers for the
 * worker, outside its sandbox. The worker forks it before it confines itself,
 * and so before it has read anything untrusted.
 *
 * The runner does not trust the worker. It runs a helper only if one of the
 * config files that it was started with names that helper for that registry,
 * and it gives the helper the environment that it was started with. A helper
 * that depends on a file in the cache is confined as the worker is.
 */
#pragma once

#include "fetch/worker/auth/docker_config.h"

/*
 * Starts the runner, if any of the registry config files names a helper. Call
 * it once, while the process has one thread. cache is the directory that the
 * worker will be able to write to.
 */
bool helper_runner_start(char **configs, const char *cache, GError **error);

/* Ends the runner and any helper that is running, and waits for that. */
void helper_runner_stop(void);

/* False if there is no runner, it has died, or it does not know this file. */
bool helper_runner_serves(const char *config);

/*
 * Returns what the helper printed, and sets *status to its wait status. Blocks
 * for about HELPER_TIMEOUT at most. Safe from any thread. An error's message
 * continues a sentence that starts with the helper's name.
 */
GBytes *helper_runner_run(const struct docker_helper *helper, int *status,
			  GError **error);
