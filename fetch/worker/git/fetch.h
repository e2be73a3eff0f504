/*
 * Bringing a bare repository up to date. Objects arrive as whole packs, and
 * then every ref changes at once, by one rename: wherever a fetch is killed,
 * the repository is sound and holds no lock.
 */
#pragma once

#include "fetch/worker/git/upstream.h"

/* Exists once a fetch has succeeded; last modified by the latest to do so. */
#define GIT_FETCH_REFS "packed-refs"

/*
 * Fetches HEAD, branches and tags into the repository at path, creating it if
 * need be, and any other ref or commit that revisions (NULL-terminated) name.
 * That one of those does not exist is no error. Call under single flight.
 */
bool git_fetch_into(const struct job *job, const struct git_route *route,
		    const char *path, const char *const *revisions,
		    GError **error);
