#include "index/import.h"

#include "base/error.h"
#include "base/fd.h"
#include "index/blobs.h"
#include "index/temp_file.h"

#include <archive.h>
#include <archive_entry.h>
#include <string.h>

typedef struct archive reader_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(reader_t, archive_read_free)

/* Gets each file of an export, which is a part of the export's own bytes. */
typedef bool member_visitor(const char *name, GBytes *bytes, void *data,
			    GError **error);

static bool damaged(GError **error, const char *how)
{
	return fail(error, CHARTFS_ERROR_CORRUPT, "it is damaged: %s", how);
}

static bool check_seal(GBytes *export, GError **error)
{
	size_t size;
	const char *data = g_bytes_get_data(export, &size);

	if (size < BUNDLE_SEAL_SIZE + sizeof(BUNDLE_CONTENTS_NAME) ||
	    memcmp(data, BUNDLE_CONTENTS_NAME, sizeof(BUNDLE_CONTENTS_NAME)) !=
		    0)
		return fail(error, CHARTFS_ERROR_CORRUPT,
			    "it is damaged, or is not an export of chartfs");

	size -= BUNDLE_SEAL_SIZE;
	struct digest digest = digest_of(data, size);
	g_autofree char *line = g_strconcat(
		BUNDLE_SEAL_PREFIX, digest_hex(&digest).text, "\n", NULL);
	return memcmp(data + size, line, BUNDLE_SEAL_SIZE) == 0 ||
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

/* The file that name is in its mirror, whose number it sets; or NULL. */
static const char *mirror_file(const struct bundle *bundle, const char *name,
			       unsigned *number)
{
	if (!g_str_has_prefix(name, "git/"))
		return NULL;

	char *end;
	uint64_t position = g_ascii_strtoull(name + strlen("git/"), &end, 10);
	*number = position;
	return position < bundle->mirrors->len && *end == '/' &&
			       bundle_carries(end + 1)
		       ? end + 1
		       : NULL;
}

struct inspection {
	struct bundle *bundle;
	GHashTable *digests;
};

static bool inspect_member(const char *name, GBytes *bytes, void *data,
			   GError **error)
{
	struct inspection *self = data;
	unsigned number;

	if (!self->bundle) {
		self->bundle = bundle_parse(bytes, error);
		return self->bundle != NULL;
	}
	if (mirror_file(self->bundle, name, &number))
		return true;

	struct digest digest = digest_of_bytes(bytes);
	g_autofree char *expected =
		g_strconcat("blobs/", digest_hex(&digest).text, NULL);
	g_hash_table_add(self->digests, g_strdup(digest_hex(&digest).text));
	return g_str_equal(name, expected) ||
	       damaged(error, "it holds a file that does not belong in it");
}

struct bundle *bundle_inspect(GBytes *export, GError **error)
{
	g_autoptr(GHashTable) digests =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	struct inspection self = { .digests = digests };
	bool sound = check_seal(export, error) &&
		     visit_members(export, inspect_member, &self, error) &&
		     (self.bundle || damaged(error, "it is empty"));
	g_autoptr(bundle_t) bundle = self.bundle;

	for (unsigned i = 0; sound && i < bundle->entries->len; i++) {
		const struct catalog_entry *entry = bundle->entries->pdata[i];

		sound = g_hash_table_contains(
				digests,
				digest_hex(&entry->record->digest).text) ||
			damaged(error, "a chart's archive is missing");
	}
	return sound ? g_steal_pointer(&bundle) : NULL;
}

struct importing {
	struct cache *cache;
	const struct bundle *bundle;
};

/* In the order of a fetch, so the mirror is sound wherever this stops. */
static bool add_to_mirror(struct cache *cache, const struct mirror_dir *wanted,
			  const char *file, GBytes *bytes, GError **error)
{
	g_autoptr(mirror_dir_t) mirror =
		mirror_dir_open(cache, wanted->url, wanted->scope, true, error);
	if (!mirror || !mirror_dir_prepare(mirror, error))
		return false;

	g_autofree char *path = g_build_filename(mirror->path, file, NULL);
	return draft_put(cache, path, g_bytes_get_data(bytes, NULL),
			 g_bytes_get_size(bytes), error);
}

static bool import_member(const char *name, GBytes *bytes, void *data,
			  GError **error)
{
	const struct importing *self = data;
	autofd int lease = -1;
	unsigned number = 0;
	const char *file = mirror_file(self->bundle, name, &number);

	if (file)
		return add_to_mirror(self->cache,
				     self->bundle->mirrors->pdata[number], file,
				     bytes, error);
	return !g_str_has_prefix(name, "blobs/") ||
	       store_put(self->cache, bytes, &lease, error);
}

static bool has_private(const struct cache *cache)
{
	g_autoptr(GPtrArray) entries = catalog_list(cache, NULL);
	g_autoptr(GPtrArray) mirrors = mirror_dir_list(cache);
	bool any = false;

	for (unsigned i = 0; entries && i < entries->len; i++)
		any |= ((struct catalog_entry *)entries->pdata[i])
			       ->record->is_private;
	for (unsigned i = 0; i < mirrors->len; i++)
		any |= *((struct mirror_dir *)mirrors->pdata[i])->scope != '\0';
	return any;
}

/* What is private is keyed by credentials, hashed with its cache's salt. */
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

bool bundle_import(struct cache *cache, const struct bundle *bundle,
		   GBytes *export, GError **error)
{
	struct importing self = { cache, bundle };

	return share_salt(cache, bundle->salt, error) &&
	       visit_members(export, import_member, &self, error) &&
	       catalog_put_all(cache, bundle->entries, error);
}
