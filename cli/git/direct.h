/* Connects straight to the origin, as git would, when the cache is no help. */
#pragma once

#include <glib.h>
#include <stdbool.h>

struct git_direct {
	int from; /* -1 until it is connected */
	int to;
	GPid child; /* or 0 */
};

/* For HTTP: starts git's own remote helper, which waits for commands. */
bool git_direct_start_helper(struct git_direct *origin, const char *name,
			     const char *url, GError **error);

/* For SSH and git://: connects to a service such as "git-upload-pack". */
bool git_direct_connect(struct git_direct *origin, const char *remote,
			const char *service, GError **error);

/* The first relays our standard streams. Both return whether all went well. */
bool git_direct_relay(struct git_direct *origin);
bool git_direct_close(struct git_direct *origin);
