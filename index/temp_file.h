/*
 * A file on its way into the cache: it appears there whole, or not at all.
 * Its writer holds a shared flock() on it, by which the cleaner tells it from
 * what a killed process left.
 */
#pragma once

#include "index/cache.h"

#define DRAFT_PREFIX "chartfs-draft-"

struct draft {
	char *path; /* NULL once published */
	int fd;
};

/* Creates any missing part of the cache first. */
struct draft *draft_new(const struct cache *cache, GError **error);

/* For cache_prepare() itself. */
struct draft *draft_new_unprepared(const struct cache *cache, GError **error);

bool draft_write(struct draft *draft, const void *data, size_t size,
		 GError **error);

/* Syncs the file and renames it to path. Its descriptor stays open. */
bool draft_publish(struct draft *draft, const char *path, GError **error);

/* Deletes the file unless it was published. */
void draft_free(struct draft *draft);

/* All of the above, for content that is at hand. */
bool draft_put(const struct cache *cache, const char *path, const void *data,
	       size_t size, GError **error);

typedef struct draft draft_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(draft_t, draft_free)
