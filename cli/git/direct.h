/* The way that git itself would take to a repository, for when the cache cannot
 * help. */
#pragma once

#include <glib.h>
#include <stdbool.h>

struct git_origin {
	int from;
	int to;
	GPid child; /* or 0 */
};

/* For HTTP: starts git's own helper, which makes no request until it is told.
 */
struct git_origin *git_origin_start_helper(const char *name, const char *url,
					   GError **error);

/* For the rest: connects to a service such as "git-upload-pack". */
struct git_origin *git_origin_connect(const char *remote, const char *service,
				      GError **error);

/* Copies between it and our standard streams. Returns whether it ended well. */
bool git_origin_relay(struct git_origin *origin);
void git_origin_free(struct git_origin *origin);

typedef struct git_origin git_origin_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(git_origin_t, git_origin_free)
