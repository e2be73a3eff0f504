/*
 * What a git mirror knows besides its objects: sorted tables of text, which are
 * replaced together. Its refs are the origin's, so their objects may be absent.
 */
#pragma once

#include "index/git_library.h"
#include "index/mirror_dir.h"

/* A state is an array of these. Each comment reads "name: value". */
enum {
	STATE_REF,	/* ref: its line in an answer to ls-refs */
	STATE_PREVIOUS, /* ref: its last line that was fetched */
	STATE_PROTOCOL, /* the origin's version: when it last spoke it */
	STATE_LISTED,	/* prefix of refs: when last listed */
	STATE_ACCEPTED, /* credential: when last accepted */
	STATE_WHOLE,	/* commit with all history: last use */
	STATE_SHALLOW,	/* commit with some history: last use */
	STATE_TABLES,
};

/* Never fails. Adds the refs in packed-refs, if that file is the newer. */
void git_state_load(GTree **state, const struct mirror_dir *dir,
		    git_repository *repository);

/* Drops the oldest times of each table, past a limit. Makes no empty file. */
bool git_state_save(GTree **state, const struct cache *cache,
		    const struct mirror_dir *dir, GError **error);

/* A name that is absent has the time 0. */
int64_t git_state_time(GTree *table, const char *name);
void git_state_set_time(GTree *table, const char *name, int64_t time);

/* The names that start with prefix, sorted; or all, with the latest first. */
char **git_state_names(GTree *table, const char *prefix);
char **git_state_latest(GTree *table);

/* The lines of the refs under any of the prefixes, sorted by name. */
char **git_state_refs(GTree *const *state, const char *const *prefixes);

/* Makes refs, which maps names to lines, the only refs under prefixes. */
void git_state_put_refs(GTree **state, git_repository *repository,
			const char *const *prefixes, GHashTable *refs,
			int64_t time);

/* Takes each ref whose object is absent back to its last fetched value. */
void git_state_fall_back(GTree **state, git_repository *repository);
