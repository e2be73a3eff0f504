/*
 * Fetches what a git mirror lacks. Objects arrive as whole packs, and one
 * rename replaces the state, so a fetch that is killed leaves it valid and
 * unlocked.
 */
#pragma once

#include "fetch/worker/git/contents.h"
#include "fetch/worker/git/upstream.h"

/*
 * If list is set, first lists the needed prefixes, which also shows whether the
 * server accepts the caller. A name that does not exist is not an error. Hold
 * the single-flight lock, and save the state afterwards.
 */
bool git_fetch_needs(const struct job *job, const struct git_route *route,
		     struct git_mirror *mirror, bool list, GError **error);
