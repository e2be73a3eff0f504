/*
 * Keeps git mirrors up to date, and reads from them. There is one for each
 * repository and credential scope, fetched under a single-flight lock.
 */
#pragma once

#include "fetch/worker/git/libgit2.h"
#include "fetch/worker/git/upstream.h"
#include "index/mirror_dir.h"

/* What a git mirror must hold to answer a call. */
struct git_needs {
	const char *const *revisions; /* NULL-terminated */
	bool current;	    /* refs within index-ttl, even if none is named */
	bool prefixes;	    /* "feature" will do if there is a "feature/x" */
	bool can_go_direct; /* the caller can go to the origin itself */
	int64_t not_before; /* as in struct request */
};

/* While it is open, nothing evicts it. One thread uses it. */
struct git_mirror {
	struct mirror_dir *dir;
	git_repository *repository;
	bool fetched; /* this call made a request */
	bool stale;   /* the origin failed, and its refs may have moved */
};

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

/*
 * The commit that a ref or an id, whole or abbreviated, leads to. Sets
 * CHARTFS_ERROR_NOT_FOUND, or _CORRUPT.
 */
git_commit *git_mirror_resolve(struct git_mirror *mirror, const char *revision,
			       GError **error);

/* The next components of the refs under a prefix such as "feature". Sorted. */
char **git_mirror_children(struct git_mirror *mirror, const char *prefix);

/* Whether a fetch into this git mirror has ever succeeded. */
bool git_mirror_is_filled(const struct mirror_dir *dir);

/* Makes the next use of its branches and tags ask the origin. */
void git_mirror_expire(const struct mirror_dir *dir);
