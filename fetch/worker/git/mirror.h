/*
 * The repository cache: one bare mirror for each repository and scope of
 * credentials, fetched under single flight. Private to fetch/git*.c.
 */
#pragma once

#include "fetch/worker/git/libgit2.h"
#include "fetch/worker/git/upstream.h"
#include "index/mirror_dir.h"

/* What a mirror must hold to be of use. */
struct git_needs {
	const char *const *revisions; /* NULL-terminated */
	bool current;	    /* refs within index-ttl, even if none is named */
	bool prefixes;	    /* "feature" will do if there is a "feature/x" */
	bool can_go_direct; /* the caller can go to the origin itself */
};

/* While it is open, nothing evicts it. One thread uses it. */
struct git_mirror {
	struct mirror_dir *dir;
	git_repository *repository;
	bool fetched; /* this call made a request */
	bool stale;   /* the origin failed, and its refs may have moved */
};

/* Reads from a mirror. Errors need not name the repository. */
typedef bool git_mirror_reader(struct git_mirror *mirror, void *data,
			       GError **error);

/*
 * Fetches unless the mirror fulfils wish, then calls read. If read finds the
 * mirror damaged, replaces it and calls read once more. Blocks until the
 * deadline at most.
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

/* Whether a fetch into this mirror has ever succeeded. */
bool git_mirror_is_filled(const struct mirror_dir *dir);

/* Makes the next use of its branches and tags ask the origin. */
void git_mirror_expire(const struct mirror_dir *dir);
