/*
 * What a git mirror knows besides its objects: a sorted table of text, which is
 * replaced as a whole. Its refs are the origin's, so their objects may be
 * absent.
 */
#pragma once

#include "fetch/worker/git/libgit2.h"
#include "index/mirror_dir.h"

/* The kinds of entry. Each comment reads "name: value". */
#define STATE_REF "ref "	   /* ref: its line in an answer to ls-refs */
#define STATE_PREVIOUS "previous " /* ref: its last line that was fetched */
#define STATE_LISTED "listed "	   /* prefix of refs: when last listed */
#define STATE_ACCEPTED "accepted " /* credential: when last accepted */
#define STATE_WHOLE "whole "	   /* commit with all history: last use */
#define STATE_SHALLOW "shallow "   /* commit with some history: last use */
#define STATE_PROTOCOL "protocol"  /* "": the origin's protocol version */

/* Never fails. Adds the refs in packed-refs, if that file is the newer. */
GTree *git_state_load(const struct mirror_dir *dir, git_repository *repository);

/* Drops the oldest entries of each kind that holds times, past a limit. */
bool git_state_save(GTree *state, const struct cache *cache,
		    const struct mirror_dir *dir, GError **error);

/* NULL stands for no entry, and so does a time of 0. */
const char *git_state_get(GTree *state, const char *kind, const char *name);
void git_state_set(GTree *state, const char *kind, const char *name,
		   const char *value);
int64_t git_state_time(GTree *state, const char *kind, const char *name);
void git_state_set_time(GTree *state, const char *kind, const char *name,
			int64_t time);

/* The names that start with prefix, sorted; or all, with the latest first. */
char **git_state_names(GTree *state, const char *kind, const char *prefix);
char **git_state_latest(GTree *state, const char *kind);

/* The lines of the refs under any of the prefixes, sorted by name. */
char **git_state_refs(GTree *state, const char *const *prefixes);

/* Makes refs, which maps names to lines, the only refs under prefixes. */
void git_state_put_refs(GTree *state, git_repository *repository,
			const char *const *prefixes, GHashTable *refs,
			int64_t time);

/* Takes each ref whose object is absent back to its last fetched value. */
void git_state_fall_back(GTree *state, git_repository *repository);
