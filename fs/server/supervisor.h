/*
 * Starts the filesystem process, and restarts it. The supervisor holds the
 * connection and the state, and does little else, so that the mount outlives
 * any crash of the filesystem process.
 */
#pragma once

#include "fs/server/session.h"

struct namespaces;
struct supervisor;

struct supervisor_options {
	struct session_options session;
	int connection;
	dev_t device; /* of the mount to remove at the end; 0 for none */

	/* For a mount that serves one command; else -1 and NULL. */
	int command;			     /* a pidfd */
	const struct namespaces *namespaces; /* NULL if the mount is public */
};

/*
 * Returns once the mount is usable, and removes it on failure. Borrows options.
 * Expects signals_block() to have been called, and no other thread.
 */
struct supervisor *supervisor_start(const struct supervisor_options *options,
				    GError **error);

/*
 * Serves until the mount is removed, the command ends or a signal says to
 * stop. Frees self, logs its own errors, and returns an exit status.
 */
int supervisor_run(struct supervisor *self);
