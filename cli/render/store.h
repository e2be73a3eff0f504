/*
 * The cache as the renders use it, with its settings. chartfs-helm cannot parse
 * a config or an executable, so an inspector does, once for each; its answers
 * are stored like renders.
 */
#pragma once

#include "cli/render/key.h"
#include "index/cache.h"

struct render_store {
	struct cache *cache;
	char *config; /* its path */
	int64_t ttl;
	uint64_t check_every; /* hits; 0 for never */
	uint64_t max_size;
};

/* Returns NULL unless the config turns renders on and the cache can be used. */
struct render_store *render_store_open(void);
void render_store_free(struct render_store *store);

/* Starts a key for one purpose, which no other release of chartfs shares. */
struct render_key render_store_key(const char *purpose);

/* Adds the bytes of the program at path to key. Fails unless it is helm. */
bool render_store_add_helm(const struct render_store *store,
			   struct render_key *key, const char *path,
			   GError **error);

typedef struct render_store render_store_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(render_store_t, render_store_free)
