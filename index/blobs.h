/*
 * Stores chart archives, each in a file named by its SHA-256. A file's
 * modification time is its last use. A lease is a descriptor with a shared
 * flock() on that file; no process evicts an archive that has one.
 */
#pragma once

#include "index/cache.h"

/* Sets *lease, for the caller to close, on success. Replaces a damaged copy. */
bool blobs_put(struct cache *cache, GBytes *archive, int *lease,
	       GError **error);

/*
 * The verified bytes, which count as used. Fails with CHARTFS_ERROR_NOT_FOUND,
 * or with _CORRUPT after deleting a damaged file. lease may be NULL.
 */
GBytes *blobs_get(struct cache *cache, const struct digest *digest, int *lease,
		  GError **error);

/* Like blobs_get(), but changes nothing. */
GBytes *blobs_read(struct cache *cache, const struct digest *digest,
		   GError **error);

/* Counts an archive as used, unread. Returns a lease, or -1 if it is absent. */
int blobs_lease(struct cache *cache, const struct digest *digest);
