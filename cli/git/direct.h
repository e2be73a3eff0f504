/* The way that git itself would take to a repository, for when the cache cannot
 * help. */
#pragma once

#include <glib.h>
#include <stdbool.h>

struct git_direct {
	int from;
	int to;
	GPid child; /* or 0 */
};

/* For HTTP: starts git's own helper, which makes no request until it is told.
 */
struct git_direct *git_direct_start_helper(const char *name, const char *url,
					   GError **error);

/* For the rest: connects to a service such as "git-upload-pack". */
struct git_direct *git_direct_connect(const char *remote, const char *service,
				      GError **error);

/* Copies between it and our standard streams. Returns whether it ended well. */
bool git_direct_relay(struct git_direct *origin);
void git_direct_free(struct git_direct *origin);

typedef struct git_direct git_direct_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(git_direct_t, git_direct_free)
