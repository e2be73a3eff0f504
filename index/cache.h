/* The cache directory. A struct cache is safe to use from any thread. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

struct cache;

/* Creates what is missing. Refuses a newer format, and leaves it untouched. */
struct cache *cache_open(const char *path, GError **error);
void cache_close(struct cache *cache);

const char *cache_path(const struct cache *cache);

/* Random text, made with the cache, for hashing credentials. */
const char *cache_salt(const struct cache *cache);

/* A nameless file in the cache, or in memory if that fails; else -1. */
int cache_open_scratch(struct cache *cache);

/* Evicts what was used least recently and is not in use, down to max_size. */
bool cache_trim(struct cache *cache, uint64_t max_size, GError **error);

typedef struct cache cache_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(cache_t, cache_close)
