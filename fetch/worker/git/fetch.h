/*
 * Fetches into a bare repository. Objects arrive as whole packs, and then one
 * rename changes every ref. So a fetch that is killed leaves the repository
 * valid and unlocked.
 */
#pragma once

#include "fetch/worker/git/upstream.h"

/* Exists once a fetch has succeeded. Its mtime is that of the last one. */
#define GIT_FETCH_REFS "packed-refs"

/*
 * Fetches HEAD, branches, tags, and any other ref or commit in revisions (NULL-
 * terminated) into the repository at path, creating it if need be. A revision
 * that does not exist is not an error. Hold the single-flight lock.
 */
bool git_fetch_into(const struct job *job, const struct git_route *route,
		    const char *path, const char *const *revisions,
		    GError **error);
