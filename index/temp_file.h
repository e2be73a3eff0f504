/*
 * Writes a file into the cache atomically, through a temporary file. The writer
 * holds a shared flock() on that file, which is how quota_sweep() tells it from
 * one that a killed process left.
 */
#pragma once

#include "index/cache.h"

#define TEMP_FILE_PREFIX "chartfs-draft-"

struct temp_file {
	char *path; /* NULL once published */
	int fd;
};

/* Creates any missing part of the cache first. */
struct temp_file *temp_file_new(const struct cache *cache, GError **error);

/* For cache_prepare() itself. */
struct temp_file *temp_file_new_unprepared(const struct cache *cache,
					   GError **error);

bool temp_file_write(struct temp_file *temp, const void *data, size_t size,
		     GError **error);

/* Syncs the file and renames it to path. Its descriptor stays open. */
bool temp_file_publish(struct temp_file *temp, const char *path,
		       GError **error);

/* Deletes the file unless it was published. */
void temp_file_free(struct temp_file *temp);

/* Creates, writes and publishes a file in one call. */
bool temp_file_put(const struct cache *cache, const char *path,
		   const void *data, size_t size, GError **error);

typedef struct temp_file temp_file_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(temp_file_t, temp_file_free)
