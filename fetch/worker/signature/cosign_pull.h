/*
 * Finds what cosign has attached to a manifest: signatures under a tag, as
 * cosign 2 writes them, and Sigstore bundles that refer to it, as cosign 3
 * does.
 */
#pragma once

#include "fetch/worker/oci/registry.h"
#include "fetch/worker/signature/signatures.h"

/*
 * Adds those of the first of manifests (GBytes *) to signatures, with manifests
 * themselves. There may be none. Blocks.
 */
bool cosign_pull(const struct registry *registry, const GPtrArray *manifests,
		 json_t *signatures, GError **error);
