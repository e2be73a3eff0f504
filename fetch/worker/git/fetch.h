/*
 * Fetches what a git mirror lacks, by its route. Objects arrive as whole packs,
 * and one rename replaces the state, so a fetch that is killed leaves it valid
 * and unlocked.
 */
#pragma once

#include "fetch/worker/git/contents.h"

/*
 * If list is set, first lists the needed prefixes, which also shows whether the
 * server accepts the caller. A name that does not exist is not an error. Hold
 * the single-flight lock, and save the state afterwards. error must not be
 * NULL.
 */
bool git_fetch_needs(struct git_mirror *mirror, bool list, GError **error);
