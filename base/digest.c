#include "base/digest.h"

#include "base/error.h"

#include <nettle/sha2.h>
#include <string.h>
#include <unistd.h>

bool digest_parse(const char *text, struct digest *out, GError **error)
{
	/* Helm indexes omit the algorithm; registries spell it out. */
	const char *hex = text;
	if (g_str_has_prefix(hex, "sha256:"))
		hex += strlen("sha256:");

	size_t len = strspn(hex, "0123456789abcdefABCDEF");
	if (len != 2 * sizeof(out->bytes) || hex[len] != '\0')
		return fail(error, CHARTFS_ERROR_INVALID,
			    "\"%.80s\" is not a SHA-256 digest", text);

	for (size_t i = 0; i < sizeof(out->bytes); i++)
		out->bytes[i] = g_ascii_xdigit_value(hex[2 * i]) << 4 |
				g_ascii_xdigit_value(hex[2 * i + 1]);
	return true;
}

struct digest_hex digest_hex(const struct digest *digest)
{
	static const char digits[] = "0123456789abcdef";
	struct digest_hex hex = { 0 };

	for (size_t i = 0; i < sizeof(digest->bytes); i++) {
		hex.text[2 * i] = digits[digest->bytes[i] >> 4];
		hex.text[2 * i + 1] = digits[digest->bytes[i] & 0xf];
	}
	return hex;
}

bool digest_equal(const struct digest *a, const struct digest *b)
{
	return memcmp(a->bytes, b->bytes, sizeof(a->bytes)) == 0;
}

static struct digest finish(struct sha256_ctx *context)
{
	struct digest digest;

	sha256_digest(context, sizeof(digest.bytes), digest.bytes);
	return digest;
}

/* Nettle needs no set-up. OpenSSL's takes as long as a cached render. */
struct digest digest_of(const void *data, size_t size)
{
	struct sha256_ctx context;

	sha256_init(&context);
	if (size > 0)
		sha256_update(&context, size, data);
	return finish(&context);
}

struct digest digest_of_bytes(GBytes *bytes)
{
	return digest_of(g_bytes_get_data(bytes, NULL),
			 g_bytes_get_size(bytes));
}

bool digest_of_fd(int fd, struct digest *out)
{
	struct sha256_ctx context;
	uint8_t buffer[65536];

	sha256_init(&context);
	for (off_t offset = 0;;) {
		ssize_t got = TEMP_FAILURE_RETRY(
			pread(fd, buffer, sizeof(buffer), offset));
		if (got < 0)
			return false;
		if (got == 0)
			break;
		sha256_update(&context, got, buffer);
		offset += got;
	}
	*out = finish(&context);
	return true;
}

char *digest_reference(const struct digest *digest)
{
	return g_strconcat("sha256:", digest_hex(digest).text, NULL);
}

bool digest_matches(const char *text, const struct digest *digest)
{
	struct digest parsed;

	return digest_parse(text, &parsed, NULL) &&
	       digest_equal(&parsed, digest);
}
