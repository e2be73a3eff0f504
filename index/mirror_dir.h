/*
 * Creates, leases and verifies the directories of git mirrors. There is one for
 * each repository and credential scope. It holds a bare repository, which
 * fetch/worker/git fills, and a label file with the URL and scope. The label's
 * modification time is the last use.
 */
#pragma once

#include "index/cache.h"

#define MIRROR_LABEL "label"

/* While it is open, no process evicts it. */
struct mirror_dir {
	struct digest key;
	char *path; /* for the bare repository; absent in a new git mirror */
	char *url;  /* safe to show */
	char *scope;
	int lease; /* holds a shared flock(); a duplicate keeps it held */
};

/*
 * Opens the git mirror of url (as url_identity() spells it) for a credential's
 * scope, and counts it as used. Unless create is set, a missing one is
 * CHARTFS_ERROR_NOT_FOUND. Other writers are not excluded: fetch under the
 * single-flight lock, and call quota_trim() afterwards.
 */
struct mirror_dir *mirror_dir_open(struct cache *cache, const char *url,
				   const char *scope, bool create,
				   GError **error);

/* Creates the bare repository if there is none. */
bool mirror_dir_prepare(const struct mirror_dir *mirror, GError **error);

/* Deletes a damaged repository, leaving the git mirror empty. */
bool mirror_dir_clear(struct cache *cache, const struct mirror_dir *mirror,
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
