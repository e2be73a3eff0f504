/*
 * The directories that hold git mirrors: one for each repository and scope of
 * credentials. What is inside the bare repository is the git code's business.
 * The modification time of a mirror's label is its last use.
 */
#pragma once

#include "index/cache.h"

#define MIRROR_LABEL "label"
#define MIRROR_REPOSITORY "repository"

/* While it is open, no process evicts it. */
struct mirror_dir {
	struct digest key;
	char *path; /* for the bare repository; absent in a new mirror */
	char *url;  /* safe to show */
	char *scope;
	int lease; /* holds a shared flock(); a duplicate keeps it held */
};

/*
 * Opens, and counts as used, the mirror of url (as url_identity() spells it)
 * for a credential's scope. Unless create is set, fails with
 * CHARTFS_ERROR_NOT_FOUND if there is none. Does not exclude other writers:
 * fetch under single flight, and call quota_trim() afterwards.
 */
struct mirror_dir *mirror_dir_open(struct cache *cache, const char *url,
				   const char *scope, bool create,
				   GError **error);

/* Creates the bare repository if there is none. */
bool mirror_dir_prepare(const struct mirror_dir *mirror, GError **error);

/* Deletes a damaged repository, leaving the mirror as if it were new. */
bool mirror_dir_clear(struct cache *cache, const struct mirror_dir *mirror,
		      GError **error);
void mirror_dir_close(struct mirror_dir *mirror);

/* Describes the mirror under key, with no lease and without using it. */
struct mirror_dir *mirror_dir_peek(const struct cache *cache,
				   const struct digest *key);

/* mirror_dir_peek() for every mirror. The array frees them. */
GPtrArray *mirror_dir_list(const struct cache *cache);

/* The key of the mirror that mirror_dir_open() would open. */
struct digest mirror_dir_key(const char *url, const char *scope);

/* Reads every object and follows every ref. Sets CHARTFS_ERROR_CORRUPT. */
bool mirror_dir_verify(const struct mirror_dir *mirror, GError **error);

typedef struct mirror_dir mirror_dir_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(mirror_dir_t, mirror_dir_close)
