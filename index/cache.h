/*
 * The layout of the cache directory, its format marker and its salt. Any number
 * of threads and processes may share a cache. No file in it stays open between
 * operations, so each one notices what has been deleted or replaced.
 */
#pragma once

#include "base/digest.h"

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#define CACHE_FORMAT 1

struct cache;

enum cache_area {
	AREA_BLOBS,
	AREA_INDEXES,
	AREA_MIRRORS,
	AREA_CHART_DB,
	AREA_LOCKS,
	AREA_TEMP,
	AREA_HEALTH,
	AREA_RENDERS,
	AREA_COUNT,
};

/*
 * Creates what is missing. Refuses a newer format, and leaves it untouched. A
 * directory that is read-only or full opens, and serves what it has.
 */
struct cache *cache_open(const char *path, GError **error);
void cache_close(struct cache *cache);

/* Creates what has gone missing since, as cache_open() would. */
bool cache_prepare(const struct cache *cache, GError **error);

/*
 * Whether the cache directory has been deleted, or given a new salt, since it
 * was opened. The sandboxed worker cannot follow that, and must be restarted.
 */
bool cache_is_replaced(const struct cache *cache);

const char *cache_path(const struct cache *cache);

/* Random text, made with the cache, for hashing credentials. */
const char *cache_salt(const struct cache *cache);

/* Adopts another cache's salt. Entries keyed with the old one are lost. */
bool cache_set_salt(struct cache *cache, const char *salt, GError **error);

/* Whether the directory at path is a cache with that area. Creates nothing. */
bool cache_has_area(const char *path, enum cache_area area);

/* The path of name in area, or of area itself if name is NULL. */
char *cache_file(const struct cache *cache, enum cache_area area,
		 const char *name);

/* The path of the entry in area that key names. */
char *cache_key_path(const struct cache *cache, enum cache_area area,
		     const struct digest *key);

/* Hashes a NULL-terminated list of strings into a key. */
struct digest cache_key(const char *first, ...) G_GNUC_NULL_TERMINATED;

/*
 * The key of a repository as seen with a credential's scope, or with "". Only a
 * private key is salted, so that a public source has the same in every cache.
 */
struct digest cache_source_key(const struct cache *cache, const char *url,
			       const char *scope, bool is_private);

/*
 * Whether less than ttl has passed since a g_get_real_time(). A time in the
 * future means that the clock was set back, and counts as long ago.
 */
bool cache_is_fresh(int64_t since, int64_t ttl);

/* The keys (struct digest) of the entries in area. Skips any other name. */
GArray *cache_list_keys(const struct cache *cache, enum cache_area area);

/* Deletes a file or tree, by way of a rename so that nobody sees half of it. */
bool cache_discard(const struct cache *cache, const char *path, GError **error);

/* Opens an unnamed file in the cache, or else in memory. Returns -1 if not. */
int cache_open_scratch(struct cache *cache);

typedef struct cache cache_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(cache_t, cache_close)
