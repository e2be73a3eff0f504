/* The input is a URL, and on a second line a reference or a prefix. */
#include "base/text.h"
#include "base/url.h"
#include "fetch/worker/oci/artifact.h"

#include <stdint.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	g_autofree char *text = g_strndup(size ? (const char *)data : "", size);
	char *other = strchrnul(text, '\n');
	if (*other)
		*other++ = '\0';

	g_free(url_redact(text));
	g_free(url_rebase(text, other, "https://mirror.test/m"));
	g_free(url_resolve(text, other, NULL));
	g_free(artifact_tag(other, NULL));
	url_matches_remote(other, text);

	g_autofree char *identity = url_identity(text, NULL);
	g_autofree char *again = identity ? url_identity(identity, NULL) : NULL;
	if (!again)
		return 0;
	g_assert_cmpstr(again, ==, identity);
	g_assert_false(text_has_control(identity));
	g_assert_true(url_same_origin(text, identity));
	g_assert_true(!url_has_prefix(text, other) ||
		      url_same_origin(text, other));
	return 0;
}
