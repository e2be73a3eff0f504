/* The input is a URL, and on a second line a reference, prefix or NO_PROXY. */
#include "base/proxy_rules.h"
#include "base/text.h"
#include "base/url.h"
#include "fetch/worker/oci/artifact.h"

#include <stdint.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_proxy_rules(const char *text, const char *no_proxy)
{
	g_autoptr(url_t) url = url_parse(text, NULL);
	if (url)
		no_proxy_covers(no_proxy, url);

	g_autofree char *shown = proxy_url_redact(text);
	g_autofree char *proxy = proxy_url_normalise(text, NULL);
	g_assert_null(strchr(shown, '@'));
	g_assert_true(!proxy || strchr(proxy, '@') == strrchr(proxy, '@'));
}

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
	check_proxy_rules(text, other);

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
