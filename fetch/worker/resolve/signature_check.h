/*
 * Holds a query's charts to the keys that the config gives for its source.
 *
 * Each query reads the key files anew, and a verdict counts only for the bytes
 * of the key that it was reached with. So a changed key applies to the next
 * query, which checks the cached signatures again and needs no origin for that.
 */
#pragma once

#include "base/json.h"
#include "fetch/worker/resolve/download.h"

/* NULL if the source's charts need no signature. Reads no file yet. */
struct signature_check *signature_check_new(const struct query *query);
void signature_check_free(struct signature_check *check);

/* The rest does nothing, and succeeds, for a query that has no check. */

/* Whether a cached chart passes. May run a verifier. */
bool signature_check_cached(const struct query *query,
			    const struct record *record);

/*
 * Whether an archive from the origin or a mirror passes. Sets its verdicts. The
 * error fails closed.
 */
bool signature_check_download(const struct query *query,
			      struct download *download, GError **error);

/*
 * The same for the shared registry's copy. One that fails may only lack a new
 * signature, so the origin is to be asked next. If that has signed other bytes,
 * the copy may have been tampered with, and signature_check_download() refuses
 * until a refresh asks to replace it.
 */
bool signature_check_shared(const struct query *query,
			    struct download *download);

/* Keeps a download's signatures and verdicts, once its archive is cached. */
void signature_check_store(const struct query *query,
			   const struct download *download);

/* If the cached chart has failed, makes that the first reason in *error. */
void signature_check_explain(const struct query *query, GError **error);

/* Refuses a request to a kind of source that cannot have signatures. */
bool signature_check_unsignable(const struct job *job,
				const struct request *request, GError **error);
