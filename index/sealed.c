/*
 * A file is MAGIC, a random nonce, the AES-256-GCM of a boxed GVariant, and the
 * tag. The name and the key are HMAC-SHA-256s of the cache's salt, under the
 * secret.
 */
#include "index/sealed.h"

#include "base/dirtree.h"
#include "base/error.h"
#include "base/fd.h"
#include "index/temp_file.h"
#include "index/usage.h"

#include <nettle/gcm.h>
#include <nettle/hmac.h>
#include <nettle/memops.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#define MAGIC "chartfs sealed 1"
#define MAX_FILE_SIZE (128 << 20)

struct header {
	uint8_t magic[sizeof(MAGIC)];
	uint8_t nonce[GCM_IV_SIZE];
};

#define OVERHEAD (sizeof(struct header) + GCM_DIGEST_SIZE)

static struct digest derive(const struct cache *cache,
			    const struct digest *secret, const char *purpose)
{
	g_autofree char *text = g_strconcat(purpose, cache_salt(cache), NULL);
	struct hmac_sha256_ctx hmac;
	struct digest derived;

	hmac_sha256_set_key(&hmac, sizeof(secret->bytes), secret->bytes);
	hmac_sha256_update(&hmac, strlen(text), (const uint8_t *)text);
	hmac_sha256_digest(&hmac, sizeof(derived.bytes), derived.bytes);
	return derived;
}

struct digest sealed_name(const struct cache *cache,
			  const struct digest *secret)
{
	return derive(cache, secret, "name ");
}

static char *path_of(const struct cache *cache, const struct digest *secret)
{
	struct digest name = sealed_name(cache, secret);

	return cache_key_path(cache, AREA_RENDERS, &name);
}

static void start_cipher(struct gcm_aes256_ctx *cipher,
			 const struct cache *cache, const struct digest *secret,
			 const struct header *header)
{
	struct digest key = derive(cache, secret, "key ");

	gcm_aes256_set_key(cipher, key.bytes);
	gcm_aes256_set_iv(cipher, sizeof(header->nonce), header->nonce);
	gcm_aes256_update(cipher, sizeof(header->magic), header->magic);
}

static GBytes *decrypt(const struct cache *cache, const struct digest *secret,
		       GBytes *file)
{
	const struct header *header = g_bytes_get_data(file, NULL);
	if (g_bytes_get_size(file) <= OVERHEAD ||
	    memcmp(header->magic, MAGIC, sizeof(MAGIC)) != 0)
		return NULL;

	size_t size = g_bytes_get_size(file) - OVERHEAD;
	const uint8_t *encrypted = (const uint8_t *)(header + 1);
	g_autofree uint8_t *plain = g_malloc(size);
	uint8_t tag[GCM_DIGEST_SIZE];
	struct gcm_aes256_ctx cipher;

	start_cipher(&cipher, cache, secret, header);
	gcm_aes256_decrypt(&cipher, size, plain, encrypted);
	gcm_aes256_digest(&cipher, sizeof(tag), tag);
	return memeql_sec(tag, encrypted + size, sizeof(tag))
		       ? g_bytes_new_take(g_steal_pointer(&plain), size)
		       : NULL;
}

GVariant *sealed_read(const struct cache *cache, const struct digest *secret,
		      const char *type)
{
	g_autofree char *path = path_of(cache, secret);
	autofd int fd =
		open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	g_autoptr(GBytes) file = fd < 0 ? NULL : fd_read_all(fd, MAX_FILE_SIZE);
	g_autoptr(GBytes) plain = file ? decrypt(cache, secret, file) : NULL;
	if (!plain)
		return NULL;

	g_autoptr(GVariant) boxed = g_variant_ref_sink(
		g_variant_new_from_bytes(G_VARIANT_TYPE_VARIANT, plain, false));
	g_autoptr(GVariant) value = g_variant_get_variant(boxed);
	if (!g_variant_is_of_type(value, G_VARIANT_TYPE(type)))
		return NULL;
	dirtree_set_modified(path, g_get_real_time());
	return g_steal_pointer(&value);
}

bool sealed_write(const struct cache *cache, const struct digest *secret,
		  GVariant *value, GError **error)
{
	g_autoptr(GVariant) boxed =
		g_variant_ref_sink(g_variant_new_variant(value));
	size_t size = g_variant_get_size(boxed);
	if (size > MAX_FILE_SIZE - OVERHEAD)
		return fail(error, CHARTFS_ERROR_TOO_LARGE,
			    "it is too large to be stored");

	g_autofree struct header *header = g_malloc(size + OVERHEAD);
	memcpy(header->magic, MAGIC, sizeof(MAGIC));
	if (getentropy(header->nonce, sizeof(header->nonce)) != 0)
		return fail_errno(error, "cannot get random bytes");

	uint8_t *encrypted = (uint8_t *)(header + 1);
	struct gcm_aes256_ctx cipher;
	start_cipher(&cipher, cache, secret, header);
	gcm_aes256_encrypt(&cipher, size, encrypted, g_variant_get_data(boxed));
	gcm_aes256_digest(&cipher, GCM_DIGEST_SIZE, encrypted + size);

	g_autofree char *path = path_of(cache, secret);
	if (!temp_file_put(cache, path, header, size + OVERHEAD, error))
		return false;
	usage_note_added(cache, size + OVERHEAD);
	return true;
}

void sealed_remove(const struct cache *cache, const struct digest *secret)
{
	g_autofree char *path = path_of(cache, secret);

	unlink(path);
}
