/*
 * Runs one "git fetch" from a route, which adds a whole pack to a git mirror or
 * nothing. Over HTTP, git makes the requests of each attempt of http_get(),
 * which decides on redirects, retries, credentials and the origin's health.
 */
#pragma once

#include "fetch/worker/git/upstream.h"
#include "index/mirror_dir.h"

struct git_transfer {
	const char *refspecs; /* one on each line */
	unsigned depth;	      /* 0 for all history */
	const char *haves;    /* as for mirror_dir_isolate(); may be NULL */
	const char *shallow;  /* the text of git's shallow file; may be NULL */

	/* If set, gets each name that is listed, with its ls-refs line. */
	GHashTable *refs;
	bool is_version_2; /* the server has spoken that protocol */
};

/*
 * A refusal is CHARTFS_ERROR_DENIED or _NOT_FOUND. Hold the git mirror's
 * single-flight lock.
 */
bool git_transfer_run(const struct job *job, const struct git_route *route,
		      const struct mirror_dir *dir,
		      struct git_transfer *transfer, GError **error);
