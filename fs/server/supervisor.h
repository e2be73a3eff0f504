/*
 * Starts the filesystem process, and restarts it. The supervisor holds the
 * connection and the state, and does little else, so that the mount outlives
 * any crash of the filesystem process.
 */
#pragma once

#include "fs/server/session.h"

struct namespaces;
struct successor;
struct supervisor;

/* All zeros for a mount that takes no part in hand-overs. */
struct supervisor_handover {
	char **settings; /* what a successor is told, as "NAME=VALUE" */
	int mark;	 /* see mountpoint_mark(); or -1 */
	/* Unless NULL, it supplies the connection, the backing and the mark. */
	struct successor *successor;
};

struct supervisor_options {
	struct session_options session;
	int connection;
	dev_t device; /* of the mount to remove at the end; 0 for none */
	struct supervisor_handover handover;

	/* For a mount that serves one command; else -1 and NULL. */
	int command;			     /* a pidfd */
	const struct namespaces *namespaces; /* NULL if the mount is public */
};

/*
 * Returns once the mount is usable. On failure it removes a new mount, and
 * leaves one that it was taking over to the old supervisor. Borrows options.
 * Expects signals_block() to have been called, and no other thread.
 */
struct supervisor *supervisor_start(const struct supervisor_options *options,
				    GError **error);

/*
 * Serves until the mount is removed or handed over, the command ends or a
 * signal says to stop. Frees self, logs its own errors, and returns an exit
 * status.
 */
int supervisor_run(struct supervisor *self);
