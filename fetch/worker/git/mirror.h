/*
 * Keeps git mirrors up to date, and reads from them. Fetches run under a
 * single-flight lock. A git mirror serves only credentials that the origin has
 * accepted, and not refused since.
 */
#pragma once

#include "fetch/worker/git/contents.h"

/* Reads from a git mirror. Errors need not name the repository. */
typedef bool git_mirror_reader(struct git_mirror *mirror, void *data,
			       GError **error);

/*
 * Fetches unless the git mirror meets needs, then calls read. If read finds it
 * damaged, replaces it and calls read once more. Returns by job_deadline().
 */
bool git_mirror_read(const struct job *job, const struct git_access *access,
		     const struct git_needs *needs, git_mirror_reader *read,
		     void *data, GError **error);
