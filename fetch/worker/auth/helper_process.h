/* Runs one Docker credential helper, such as docker-credential-ecr-login. */
#pragma once

#include <glib.h>
#include <stdint.h>

/*
 * Runs "program get" with server as its input. Returns what it printed, which
 * may hold a secret, and sets *status to its wait status. Blocks. The helper
 * and its children are killed if it prints too much, if it outlasts the
 * deadline, or if the socket caller is hung up on.
 *
 * For a process that has one thread and no other child.
 */
GBytes *helper_process_run(const char *program, const char *server,
			   int64_t deadline, int caller, int *status,
			   GError **error);
