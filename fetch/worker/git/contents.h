/* Answers from what a git mirror holds now. Makes no request. */
#pragma once

#include "fetch/worker/git/state.h"
#include "fetch/worker/git/upstream.h"

/* While it is open, nothing evicts it. One thread uses it. */
struct git_mirror {
	struct job job; /* a copy, whose deadline may be brought forward */
	const struct git_upstream *upstream;
	const struct git_route *route; /* the one that is being tried */
	struct mirror_dir *dir;
	struct git_needs needs;
	git_repository *repository; /* NULL until something is fetched */
	GTree *state[STATE_TABLES];
	bool fetched; /* this call made a request */
	bool stale;   /* the origin failed, and its refs may have moved */
};

/* Reads the repository and its state anew: other processes change them. */
void git_contents_load(struct git_mirror *mirror);
void git_contents_clear(struct git_mirror *mirror);

/* The prefixes in needs, and those that its revisions could be listed under. */
char **git_contents_prefixes(const struct git_needs *needs);

/*
 * The earliest of the times at which the origin last accepted the caller and
 * listed each prefix; 0 if one of them never happened. If lenient, the
 * unlikely spellings of a name, such as "refs/main", need not have been listed.
 */
int64_t git_contents_confirmed(const struct git_mirror *mirror, bool lenient);

/*
 * Whether each revision is known. With no revisions, if some prefixes are whole
 * names, whether one of them is a ref.
 */
bool git_contents_has_names(const struct git_mirror *mirror, GError **error);

/*
 * The ids of the needed objects that are absent, or lack some history. Notes
 * the others in the state, as STATE_WHOLE or STATE_SHALLOW.
 */
char **git_contents_missing(struct git_mirror *mirror);

/* The ls-refs lines of absent annotated tags whose targets are present. */
char **git_contents_missing_tags(const struct git_mirror *mirror);

/*
 * The commit that a ref or an id, whole or abbreviated, leads to. Sets
 * CHARTFS_ERROR_NOT_FOUND, or _CORRUPT.
 */
git_commit *git_contents_resolve(const struct git_mirror *mirror,
				 const char *revision, GError **error);

/* The next components of the refs under a name such as "feature". */
char **git_contents_children(const struct git_mirror *mirror, const char *name);
