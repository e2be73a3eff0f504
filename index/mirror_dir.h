/*
 * Creates, leases and verifies the directories of git mirrors. Each holds a
 * bare repository, which fetch/worker/git fills, and a label file with the URL
 * and scope. The label's modification time is the last use.
 */
#pragma once

#include "index/cache.h"

#define MIRROR_LABEL "label"

/* A file in the repository. fetch/worker/git/state.h says what it holds. */
#define MIRROR_STATE "chartfs-state"
/* Earlier versions keep their refs in this file, beside all history. */
#define MIRROR_PACKED_REFS "packed-refs"

/* While it is open, no process evicts it. */
struct mirror_dir {
	struct digest key;
	char *path; /* for the bare repository; absent in a new git mirror */
	char *url;  /* safe to show */
	char *scope;
	int lease; /* holds a shared flock(); a duplicate keeps it held */
};

/* url is as url_identity() spells it, and scope is a credential's. */
#define mirror_dir_key(url, scope) cache_key("mirror", url, scope, NULL)

/*
 * Opens or creates a git mirror, and counts it as used. Other writers are not
 * excluded: fetch under the single-flight lock, and call quota_trim()
 * afterwards.
 */
struct mirror_dir *mirror_dir_open(struct cache *cache, const char *url,
				   const char *scope, GError **error);

/* Creates what is missing of a bare repository at path. */
bool mirror_dir_prepare(const char *path, GError **error);

/* When a file of the repository was last modified, or -1 if it is absent. */
int64_t mirror_dir_modified(const struct mirror_dir *mirror, const char *name);

/* Whether an origin has ever answered for this git mirror. */
bool mirror_dir_is_filled(const struct mirror_dir *mirror);

/* The text of MIRROR_STATE, or NULL. */
char *mirror_dir_read_state(const struct mirror_dir *mirror);

/*
 * Makes directory a new repository, with a tag for the id that each of ids
 * starts with. Returns an environment in which git uses it with the objects of
 * the repository at path. No hook or config applies: not the git mirror's, the
 * user's or the system's.
 */
char **mirror_dir_isolate(const char *path, const char *directory, char **ids,
			  GError **error);

void mirror_dir_close(struct mirror_dir *mirror);

/* Describes the git mirror under key, without leasing or touching it. */
struct mirror_dir *mirror_dir_peek(const struct cache *cache,
				   const struct digest *key);

/* mirror_dir_peek() for every git mirror. The array frees them. */
GPtrArray *mirror_dir_list(const struct cache *cache);

/* Reads every object and follows every ref. Sets CHARTFS_ERROR_CORRUPT. */
bool mirror_dir_verify(const struct mirror_dir *mirror, GError **error);

typedef struct mirror_dir mirror_dir_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(mirror_dir_t, mirror_dir_close)
