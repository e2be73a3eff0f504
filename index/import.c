#include "index/import.h"

#include "base/dirtree.h"
#include "base/error.h"
#include "base/fd.h"
#include "index/blobs.h"
#include "index/signature_store.h"
#include "index/temp_file.h"

#include <archive.h>
#include <archive_entry.h>
#include <string.h>

typedef struct archive reader_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(reader_t, archive_read_free)

/* Is called for each file of an export. bytes points into the export. */
typedef bool member_visitor(const char *name, GBytes *bytes, void *data,
			    GError **error);

static bool damaged(GError **error, const char *how)
{
	return fail(error, CHARTFS_ERROR_CORRUPT, "it is damaged: %s", how);
}

static bool check_trailer(GBytes *export, GError **error)
{
	size_t size;
	const char *data = g_bytes_get_data(export, &size);

	if (size < EXPORT_TRAILER_SIZE + sizeof(EXPORT_CONTENTS_NAME) ||
	    memcmp(data, EXPORT_CONTENTS_NAME, sizeof(EXPORT_CONTENTS_NAME)) !=
		    0)
		return fail(error, CHARTFS_ERROR_CORRUPT,
			    "it is damaged, or is not an export of chartfs");

	size -= EXPORT_TRAILER_SIZE;
	struct digest digest = digest_of(data, size);
	g_autofree char *line = g_strconcat(
		EXPORT_TRAILER_PREFIX, digest_hex(&digest).text, "\n", NULL);
	return memcmp(data + size, line, EXPORT_TRAILER_SIZE) == 0 ||
	       damaged(error, "it does not match its digest");
}

static bool visit_members(GBytes *export, member_visitor *visit, void *data,
			  GError **error)
{
	g_autoptr(reader_t) tar = archive_read_new();
	size_t size;
	const void *start = g_bytes_get_data(export, &size);
	struct archive_entry *header;

	archive_read_support_format_tar(tar);
	int status = archive_read_open_memory(tar, start, size);
	while (status == ARCHIVE_OK && (status = archive_read_next_header(
						tar, &header)) == ARCHIVE_OK) {
		const char *name = archive_entry_pathname(header);
		uint64_t offset = archive_filter_bytes(tar, 0);
		uint64_t length = archive_entry_size(header);
		if (!name || archive_entry_filetype(header) != AE_IFREG ||
		    offset > size || length > size - offset)
			return damaged(error, "an entry is not a whole file");

		g_autoptr(GBytes) bytes =
			g_bytes_new_from_bytes(export, offset, length);
		if (!visit(name, bytes, data, error))
			return false;
	}
	return status == ARCHIVE_EOF ||
	       damaged(error,
		       archive_error_string(tar) ?: "it is no tar archive");
}

/* Splits "git/NUMBER/FILE" and returns FILE. NULL for any other name. */
static const char *mirror_file(const struct export_contents *contents,
			       const char *name, unsigned *number)
{
	if (!g_str_has_prefix(name, "git/"))
		return NULL;

	char *end;
	uint64_t position = g_ascii_strtoull(name + strlen("git/"), &end, 10);
	*number = position;
	return position < contents->mirrors->len && *end == '/' &&
			       export_carries(end + 1)
		       ? end + 1
		       : NULL;
}

struct inspection {
	struct export_contents *contents;
	GHashTable *digests;
};

static bool inspect_member(const char *name, GBytes *bytes, void *data,
			   GError **error)
{
	struct inspection *self = data;
	unsigned number;

	if (!self->contents) {
		self->contents = export_contents_parse(bytes, error);
		return self->contents != NULL;
	}
	if (mirror_file(self->contents, name, &number))
		return true;

	struct digest digest = digest_of_bytes(bytes);
	g_autofree char *expected =
		g_strconcat("blobs/", digest_hex(&digest).text, NULL);
	g_hash_table_add(self->digests, g_strdup(digest_hex(&digest).text));
	return g_str_equal(name, expected) ||
	       damaged(error, "it holds a file that does not belong in it");
}

struct export_contents *import_inspect(GBytes *export, GError **error)
{
	g_autoptr(GHashTable) digests =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	struct inspection self = { .digests = digests };
	bool valid = check_trailer(export, error) &&
		     visit_members(export, inspect_member, &self, error) &&
		     (self.contents || damaged(error, "it is empty"));
	g_autoptr(export_contents_t) contents = self.contents;

	for (unsigned i = 0; valid && i < contents->entries->len; i++) {
		const struct chart_db_entry *entry =
			contents->entries->pdata[i];

		valid = g_hash_table_contains(
				digests,
				digest_hex(&entry->record->digest).text) ||
			damaged(error, "a chart's archive is missing");
	}
	for (unsigned i = 0; valid && i < contents->indexes->len; i++) {
		const struct export_index *index = &g_array_index(
			contents->indexes, struct export_index, i);

		valid = g_hash_table_contains(
				digests, digest_hex(&index->digest).text) ||
			damaged(error, "an index is missing");
	}
	return valid ? g_steal_pointer(&contents) : NULL;
}

struct import {
	struct cache *cache;
	const struct export_contents *contents;
};

/* Packs come before refs, so an interrupted import does no damage. */
static bool add_to_mirror(struct cache *cache, const struct mirror_dir *wanted,
			  const char *file, GBytes *bytes, GError **error)
{
	g_autoptr(mirror_dir_t) mirror =
		mirror_dir_open(cache, wanted->url, wanted->scope, error);
	if (!mirror || !mirror_dir_prepare(mirror->path, error))
		return false;

	g_autofree char *path = g_build_filename(mirror->path, file, NULL);
	return temp_file_put(cache, path, g_bytes_get_data(bytes, NULL),
			     g_bytes_get_size(bytes), error);
}

/* An index that the origin has confirmed since the export was made stays. */
static bool add_index(struct cache *cache, const struct export_index *index,
		      GBytes *bytes, GError **error)
{
	g_autofree char *path =
		cache_key_path(cache, AREA_INDEXES, &index->key);
	if (dirtree_modified_at(path) >= index->checked)
		return true;

	g_autoptr(temp_file_t) temp = temp_file_new(cache, error);
	if (!temp || !temp_file_write(temp, g_bytes_get_data(bytes, NULL),
				      g_bytes_get_size(bytes), error))
		return false;
	dirtree_set_modified(temp->path, index->checked);
	return temp_file_publish(temp, path, error);
}

static bool add_blob(const struct import *self, const char *digest,
		     GBytes *bytes, GError **error)
{
	const GArray *indexes = self->contents->indexes;
	autofd int lease = -1;
	bool is_index = false;

	for (unsigned i = 0; i < indexes->len; i++) {
		const struct export_index *index =
			&g_array_index(indexes, struct export_index, i);
		if (!g_str_equal(digest, digest_hex(&index->digest).text))
			continue;

		is_index = true;
		if (!add_index(self->cache, index, bytes, error))
			return false;
	}
	return is_index || blobs_put(self->cache, bytes, &lease, error);
}

static bool import_member(const char *name, GBytes *bytes, void *data,
			  GError **error)
{
	const struct import *self = data;
	unsigned number = 0;
	const char *file = mirror_file(self->contents, name, &number);

	if (file)
		return add_to_mirror(self->cache,
				     self->contents->mirrors->pdata[number],
				     file, bytes, error);
	return !g_str_has_prefix(name, "blobs/") ||
	       add_blob(self, name + strlen("blobs/"), bytes, error);
}

static bool add_states(const struct import *self, GError **error)
{
	for (unsigned i = 0; i < self->contents->states->len; i++) {
		const char *state = self->contents->states->pdata[i];
		if (!state)
			continue;

		g_autoptr(GBytes) bytes = g_bytes_new(state, strlen(state));
		if (!add_to_mirror(self->cache,
				   self->contents->mirrors->pdata[i],
				   MIRROR_STATE, bytes, error))
			return false;
	}
	return true;
}

/* They come with no verdict: whoever has a key checks them at first use. */
static bool add_signatures(const struct import *self, GError **error)
{
	const struct export_contents *contents = self->contents;

	for (unsigned i = 0; i < contents->entries->len; i++) {
		const struct chart_db_entry *entry =
			contents->entries->pdata[i];
		json_t *signatures = signature_store_unpack(
			json_array_get(contents->signatures, i));

		if (signatures &&
		    !signature_store_save(self->cache, entry->record,
					  signatures, NULL, error))
			return false;
	}
	return true;
}

static bool has_private(const struct cache *cache)
{
	g_autoptr(GPtrArray) entries = chart_db_list(cache, NULL);
	g_autoptr(GPtrArray) mirrors = mirror_dir_list(cache);
	bool any = false;

	for (unsigned i = 0; entries && i < entries->len; i++)
		any |= ((struct chart_db_entry *)entries->pdata[i])
			       ->record->is_private;
	for (unsigned i = 0; i < mirrors->len; i++)
		any |= *((struct mirror_dir *)mirrors->pdata[i])->scope != '\0';
	return any;
}

/* Keys of private entries hash the credential with the salt of their cache. */
static bool share_salt(struct cache *cache, const char *salt, GError **error)
{
	if (!salt || g_str_equal(salt, cache_salt(cache)))
		return true;
	if (has_private(cache))
		return fail(
			error, CHARTFS_ERROR_INVALID,
			"it has private charts, and so does this cache, from "
			"another source; evict those, or use an empty cache");
	return cache_set_salt(cache, salt, error);
}

bool import_apply(struct cache *cache, const struct export_contents *contents,
		  GBytes *export, GError **error)
{
	struct import self = { cache, contents };

	return share_salt(cache, contents->salt, error) &&
	       visit_members(export, import_member, &self, error) &&
	       add_states(&self, error) && add_signatures(&self, error) &&
	       chart_db_put_all(cache, contents->entries, error);
}
