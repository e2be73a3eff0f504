/* Reads and writes the manifest and blobs of a Helm chart in a registry. */
#pragma once

#include "base/digest.h"
#include "fetch/worker/oci/registry.h"

#include <jansson.h>

/* A reference from a manifest to a blob, or from an index to a manifest. */
struct descriptor {
	struct digest digest;
	uint64_t size;
};

/* The tag of a version. Sets CHARTFS_ERROR_INVALID if it can have none. */
char *artifact_tag(const char *version, GError **error);

/* Whether a manifest, a layer or the like has this media type. */
bool artifact_has_type(json_t *object, const char *media_type);

/* Picks the archive among a manifest's layers. Sets CHARTFS_ERROR_CORRUPT. */
bool artifact_layer(json_t *manifest, struct descriptor *out, GError **error);

/*
 * The calls below block. A reference is a tag or a digest, and *digest is set
 * to that of the manifest or index which it points at.
 */

/* A manifest or an index of any kind, verified. */
json_t *artifact_get_document(const struct registry *registry,
			      const char *reference, GError **error);

/*
 * The chart's manifest, verified, and taken out of any index around it. Unless
 * texts is NULL, adds to it the GBytes * of each document that it reads.
 */
json_t *artifact_get_manifest(const struct registry *registry,
			      const char *reference, struct digest *digest,
			      GPtrArray *texts, GError **error);

/* Asks with HEAD, which registries do not count as a pull. */
bool artifact_get_digest(const struct registry *registry, const char *reference,
			 struct digest *digest, GError **error);

/* An archive, verified against its digest and size. */
GBytes *artifact_get_blob(const struct registry *registry,
			  const struct descriptor *blob, GError **error);

/* The same for a layer that holds a signature. */
GBytes *artifact_get_signature(const struct registry *registry, json_t *layer,
			       uint64_t max_size, GError **error);

/* Uploads a chart as "helm push" does. Takes no reference to its arguments. */
bool artifact_put(const struct registry *registry, const char *tag,
		  GBytes *config, GBytes *archive, json_t *annotations,
		  GError **error);
