/* Connects straight to the origin, as git would, when the cache is no help. */
#pragma once

#include <glib.h>
#include <stdbool.h>

struct git_direct {
	int from;
	int to;
	GPid child; /* or 0 */
};

/* For HTTP: starts git's own remote helper, which waits for commands. */
struct git_direct *git_direct_start_helper(const char *name, const char *url,
					   GError **error);

/* For SSH and git://: connects to a service such as "git-upload-pack". */
struct git_direct *git_direct_connect(const char *remote, const char *service,
				      GError **error);

/* Relays our standard streams to the origin. Returns whether it succeeded. */
bool git_direct_relay(struct git_direct *origin);
void git_direct_free(struct git_direct *origin);
