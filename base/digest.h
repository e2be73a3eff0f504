/* SHA-256 content digests, as written in index.yaml and OCI manifests. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

struct digest {
	uint8_t bytes[32];
};

/* Lower-case hex with no prefix, by value: use as digest_hex(&d).text. */
struct digest_hex {
	char text[65];
};

/*
 * Parses 64 hex digits, with or without a "sha256:" prefix.
 * On failure sets CHARTFS_ERROR_INVALID and leaves *out alone.
 */
bool digest_parse(const char *text, struct digest *out, GError **error);

/* "sha256:" and the hex. */
char *digest_reference(const struct digest *digest);

struct digest_hex digest_hex(const struct digest *digest);
bool digest_equal(const struct digest *a, const struct digest *b);

/* Whether text is a valid digest, and equal to this one. */
bool digest_matches(const char *text, const struct digest *digest);

struct digest digest_of(const void *data, size_t size);
struct digest digest_of_bytes(GBytes *bytes);

/* Hashes a whole file, whatever its offset. Returns false with errno set. */
bool digest_of_fd(int fd, struct digest *out);
