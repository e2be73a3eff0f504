/* Hashes a list of labelled fields, so that no two lists give the same key. */
#pragma once

#include "base/digest.h"

/* Starts zeroed. Each field is chained to the digest of those before it. */
struct render_key {
	struct digest digest;
};

void render_key_add(struct render_key *key, const char *label, const void *data,
		    size_t size);

/* For these two, NULL differs from every value. */
void render_key_add_text(struct render_key *key, const char *label,
			 const char *text);
void render_key_add_bytes(struct render_key *key, const char *label,
			  GBytes *bytes);

void render_key_add_key(struct render_key *key, const char *label,
			const struct render_key *other);
