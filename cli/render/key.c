#include "cli/render/key.h"

#include <string.h>

static void chain(struct render_key *key, const char *label,
		  struct digest value)
{
	const struct digest parts[] = { key->digest,
					digest_of(label, strlen(label)),
					value };

	key->digest = digest_of(parts, sizeof(parts));
}

void render_key_add(struct render_key *key, const char *label, const void *data,
		    size_t size)
{
	chain(key, label, digest_of(data, size));
}

void render_key_add_text(struct render_key *key, const char *label,
			 const char *text)
{
	chain(key, label,
	      text ? digest_of(text, strlen(text)) : (struct digest){ 0 });
}

void render_key_add_bytes(struct render_key *key, const char *label,
			  GBytes *bytes)
{
	chain(key, label,
	      bytes ? digest_of_bytes(bytes) : (struct digest){ 0 });
}

void render_key_add_key(struct render_key *key, const char *label,
			const struct render_key *other)
{
	render_key_add(key, label, &other->digest, sizeof(other->digest));
}
