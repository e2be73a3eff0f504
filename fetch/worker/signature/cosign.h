/*
 * Checks cosign's signatures with a public key. cosign checks that the key
 * signed a payload. We check that the payload names the manifest, and that the
 * manifest names the archive.
 */
#pragma once

#include "fetch/worker/signature/signatures.h"

/* Any other in-toto statement is an attestation, which approves nothing. */
#define COSIGN_PREDICATE "https://sigstore.dev/cosign/sign/v1"

/* The key file has one or more PEM public keys, and any of them will do. */
signature_scheme cosign_verify;
