/*
 * A chart's signatures are one JSON object, which has all that it takes to
 * check them without the origin. It is kept in the cache, in exports and in the
 * shared registry, and is trusted in none of them. Bytes are in base64.
 *
 *	provenance	Helm's .prov file
 *	manifests	the OCI manifest, after any index that leads to it
 *	cosign		a list of: payload, signature, and any DSSE payloadType
 */
#pragma once

#include "base/json.h"
#include "fetch/worker/common/job.h"

/* Of a .prov file, or of one of cosign's payloads or bundles. */
#define MAX_SIGNATURE_SIZE (1 << 20)

/*
 * Whether a key in the file's content has signed the archive with this digest.
 * Runs a verifier. Sets CHARTFS_ERROR_DENIED for a signature that is missing or
 * does not hold, and CHARTFS_ERROR_INVALID for a file that has no key.
 */
typedef bool signature_scheme(const struct job *job, GBytes *key_file,
			      json_t *signatures, const struct digest *archive,
			      GError **error);

/* A JSON string of bytes, and back. What is no string gives no bytes. */
json_t *signatures_encode(GBytes *bytes);
GBytes *signatures_decode(const json_t *string);
