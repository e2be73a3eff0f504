/*
 * Encrypted entries, for what may hold secrets. An entry's file name and its
 * key both derive from a secret that is not stored, so only a caller who can
 * compute that secret again can find the entry, read it or forge it.
 */
#pragma once

#include "index/cache.h"

/* The key of the entry in AREA_RENDERS. It does not give the secret away. */
struct digest sealed_name(const struct cache *cache,
			  const struct digest *secret);

/*
 * Returns the value, and marks it as used; or NULL if it is missing, damaged,
 * or not of this type.
 */
GVariant *sealed_read(const struct cache *cache, const struct digest *secret,
		      const char *type);

/* Replaces the entry atomically. Consumes value if that is floating. */
bool sealed_write(const struct cache *cache, const struct digest *secret,
		  GVariant *value, GError **error);

void sealed_remove(const struct cache *cache, const struct digest *secret);
