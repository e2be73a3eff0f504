/* The filesystem process, or server: starts its parts, serves and stops. */
#pragma once

#include "fetch/client/engine.h"
#include "fs/fuse/filesystem.h"
#include "fs/state/state.h"

struct session_options {
	const struct filesystem_type *type;
	struct engine_options engine;
	struct filesystem_options filesystem; /* without the engine */
	const char *metrics_address;	      /* or NULL */
	int metrics_socket;		      /* listens at that address */
	const char *pod; /* "NAMESPACE/NAME" under the CSI driver; else NULL */
	/* The server sees the mount at filesystem.mount_path. */
	bool visible;
};

/*
 * Fails if the cache, the config or a file that it names lies under the mount,
 * where the server would deadlock on reading it.
 */
bool session_check(const struct session_options *options, GError **error);

/*
 * Serves connection, which it closes. Reports on the socket to the supervisor
 * once it serves or cannot, and stops when that socket or the connection
 * ends. After a report from the supervisor, it stops and leaves what is
 * unanswered to a successor. Takes the signals of signals_block(). Returns an
 * exit status.
 */
int session_run(const struct session_options *options, int connection,
		struct state *state, int supervisor);
