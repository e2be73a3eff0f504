/*
 * Helm's provenance: an OpenPGP cleartext signature, which gpgv checks, over
 * Chart.yaml and the archive's digest.
 */
#pragma once

#include "fetch/worker/oci/registry.h"
#include "fetch/worker/signature/signatures.h"

/*
 * These add the .prov file to signatures: the one beside the archive at url, or
 * the layer of an OCI manifest. They block, and set CHARTFS_ERROR_DENIED, which
 * fails closed, if there is none.
 */
bool provenance_download(const struct job *job, const char *url,
			 const struct credential *credential,
			 json_t *signatures, GError **error);
bool provenance_pull(const struct registry *registry, json_t *manifest,
		     json_t *signatures, GError **error);

/* The key file is a keyring, binary or ASCII-armored. */
signature_scheme provenance_verify;
