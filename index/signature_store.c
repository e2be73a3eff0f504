#include "index/signature_store.h"

#include "base/dirtree.h"
#include "base/error.h"
#include "index/temp_file.h"

static char *directory_of(const struct cache *cache,
			  const struct digest *archive)
{
	return g_build_filename(cache_path(cache), "signatures",
				digest_hex(archive).text, NULL);
}

/* Two repositories may have one archive, each with signatures of its own. */
static char *path_of(const struct cache *cache, const struct record *record)
{
	g_autofree char *directory = directory_of(cache, &record->digest);
	struct digest source = cache_key(record->url, NULL);

	return g_build_filename(directory, digest_hex(&source).text, NULL);
}

json_t *signature_store_unpack(json_t *packed)
{
	json_t *signatures = json_object_get(packed, "signatures");
	json_t *format = json_object_get(packed, "format");

	return json_integer_value(format) == SIGNATURES_FORMAT &&
			       json_is_object(signatures)
		       ? signatures
		       : NULL;
}

static json_t *pack(json_t *signatures, json_t *verdicts)
{
	return json_pack("{si sO sO*}", "format", SIGNATURES_FORMAT,
			 "signatures", signatures, "verdicts", verdicts);
}

json_t *signature_store_load(const struct cache *cache,
			     const struct record *record)
{
	g_autofree char *path = path_of(cache, record);
	json_auto_t *stored = json_load_file(path, 0, NULL);

	if (!signature_store_unpack(stored))
		return json_pack("{s{} s[]}", "signatures", "verdicts");
	if (!json_is_array(json_object_get(stored, "verdicts")))
		json_object_set_new(stored, "verdicts", json_array());
	return g_steal_pointer(&stored);
}

bool signature_store_save(const struct cache *cache,
			  const struct record *record, json_t *signatures,
			  json_t *verdicts, GError **error)
{
	g_autofree char *directory = directory_of(cache, &record->digest);
	if (g_mkdir_with_parents(directory, 0700) != 0)
		return fail_errno(error, "cannot create %s", directory);

	g_autofree char *path = path_of(cache, record);
	json_auto_t *stored = pack(signatures, verdicts);
	g_autoptr(GBytes) text = json_write(stored);
	return temp_file_put(cache, path, g_bytes_get_data(text, NULL),
			     g_bytes_get_size(text), error);
}

json_t *signature_store_pack(const struct cache *cache,
			     const struct record *record)
{
	json_auto_t *stored = signature_store_load(cache, record);
	json_t *signatures = json_object_get(stored, "signatures");

	return json_object_size(signatures) ? pack(signatures, NULL) : NULL;
}

void signature_store_forget(const struct cache *cache,
			    const struct digest *archive)
{
	g_autofree char *directory = directory_of(cache, archive);

	dirtree_remove(AT_FDCWD, directory);
}
