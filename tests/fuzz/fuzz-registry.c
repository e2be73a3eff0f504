/* The input stands for a challenge, a Link header and an OCI manifest. */
#include "base/json.h"
#include "fetch/worker/oci/artifact.h"
#include "fetch/worker/oci/headers.h"

#include <stdint.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	g_autofree char *text = g_strndup((const char *)data, size);
	g_auto(challenge_t) challenge = headers_challenge(text);
	g_assert_true(challenge.scheme == CHALLENGE_BEARER || !challenge.realm);
	g_free(headers_next_link(text));

	g_autoptr(GBytes) bytes = g_bytes_new(data, size);
	json_auto_t *manifest = json_read_object("manifest", bytes, NULL);
	struct descriptor layer;
	if (artifact_layer(manifest, &layer, NULL))
		g_assert_cmpuint(layer.size, >, 0);
	return 0;
}
