/*
 * Keeps the signatures of each cached archive, and the verdicts on them, in one
 * file below signatures/. It is apart from the chart database, so releases that
 * know nothing of it can share the cache.
 *
 * The signatures are opaque here. A verdict is a hash of all that a successful
 * check depended on, the key included. Verdicts never leave the cache.
 */
#pragma once

#include "base/json.h"
#include "index/chart_db.h"

/* Also the format of signatures in an export or the shared registry. */
#define SIGNATURES_FORMAT 1

/*
 * An object with "signatures" and the list "verdicts". Both are empty if the
 * file is missing, damaged or of another format.
 */
json_t *signature_store_load(const struct cache *cache,
			     const struct record *record);

/* Replaces the file. verdicts may be NULL. Takes no reference. */
bool signature_store_save(const struct cache *cache,
			  const struct record *record, json_t *signatures,
			  json_t *verdicts, GError **error);

/* Signatures with their format, to send elsewhere; NULL if there are none. */
json_t *signature_store_pack(const struct cache *cache,
			     const struct record *record);

/* Borrows the signatures in packed. NULL if it is NULL or of another format. */
json_t *signature_store_unpack(json_t *packed);

/* Deletes all that is kept for an archive. */
void signature_store_forget(const struct cache *cache,
			    const struct digest *archive);
