#include "index/export.h"

#include "base/dirtree.h"
#include "base/error.h"
#include "base/fd.h"
#include "index/blobs.h"
#include "index/repo_index.h"
#include "index/signature_store.h"

#include <archive.h>
#include <archive_entry.h>

typedef struct archive writer_t;
typedef struct archive_entry header_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(writer_t, archive_write_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(header_t, archive_entry_free)

static bool write_failed(struct archive *tar, GError **error)
{
	return fail(error, CHARTFS_ERROR_IO, "cannot write the export: %s",
		    g_strerror(archive_errno(tar)));
}

static bool add(struct archive *tar, const char *name, GBytes *bytes,
		GError **error)
{
	g_autoptr(header_t) header = archive_entry_new();
	size_t size;
	const char *data = g_bytes_get_data(bytes, &size);

	archive_entry_set_pathname(header, name);
	archive_entry_set_mode(header, AE_IFREG | 0644);
	archive_entry_set_size(header, (int64_t)size);
	if (archive_write_header(tar, header) != ARCHIVE_OK)
		return write_failed(tar, error);
	while (size > 0) {
		ssize_t written = archive_write_data(tar, data, size);

		if (written <= 0)
			return write_failed(tar, error);
		data += written;
		size -= written;
	}
	return true;
}

static bool add_blobs(struct archive *tar, struct cache *cache,
		      const GPtrArray *entries, GError **error)
{
	g_autoptr(GHashTable) added =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);

	for (unsigned i = 0; i < entries->len; i++) {
		const struct chart_db_entry *entry = entries->pdata[i];
		const struct digest *digest = &entry->record->digest;
		char *name =
			g_strconcat("blobs/", digest_hex(digest).text, NULL);
		if (!g_hash_table_add(added, name))
			continue;

		g_autoptr(GBytes) archive = blobs_read(cache, digest, error);
		if (!archive || !add(tar, name, archive, error))
			return false;
	}
	return true;
}

void export_add_chart(const struct cache *cache, struct chart_db_entry *entry,
		      struct export_contents *contents)
{
	g_ptr_array_add(contents->entries, entry);
	json_array_append_new(contents->signatures,
			      signature_store_pack(cache, entry->record)
				      ?: json_null());
}

void export_add_index(const struct cache *cache, const struct digest *key,
		      struct export_contents *contents)
{
	g_autofree char *path = cache_key_path(cache, AREA_INDEXES, key);
	/* Read first, so that a replaced index cannot seem newer than it is. */
	int64_t checked = dirtree_modified_at(path);
	g_autoptr(GMappedFile) file = g_mapped_file_new(path, false, NULL);
	if (!file || !repo_index_verify(cache, key, NULL))
		return;

	GBytes *bytes = g_mapped_file_get_bytes(file);
	const struct export_index index = { *key, digest_of_bytes(bytes),
					    checked, bytes };
	g_array_append_val(contents->indexes, index);
}

static bool add_indexes(struct archive *tar, const GArray *indexes,
			GError **error)
{
	for (unsigned i = 0; i < indexes->len; i++) {
		const struct export_index *index =
			&g_array_index(indexes, struct export_index, i);
		g_autofree char *name = g_strconcat(
			"blobs/", digest_hex(&index->digest).text, NULL);

		if (!add(tar, name, index->bytes, error))
			return false;
	}
	return true;
}

static GBytes *map(const struct mirror_dir *mirror, const char *file,
		   GError **error)
{
	g_autofree char *path = g_build_filename(mirror->path, file, NULL);
	g_autoptr(GMappedFile) mapped = g_mapped_file_new(path, false, error);

	return mapped ? g_mapped_file_get_bytes(mapped) : NULL;
}

static bool add_to_mirror(struct archive *tar, unsigned number,
			  const char *file, GBytes *bytes, GError **error)
{
	g_autofree char *name = g_strdup_printf("git/%u/%s", number, file);

	return bytes && add(tar, name, bytes, error);
}

/* Adds the files of the pack directory that have this suffix. */
static bool add_packs(struct archive *tar, const struct mirror_dir *mirror,
		      unsigned number, const char *suffix, GError **error)
{
	g_autofree char *path =
		g_build_filename(mirror->path, "objects/pack", NULL);
	g_autoptr(GDir) packs = g_dir_open(path, 0, error);

	for (const char *name; packs && (name = g_dir_read_name(packs));) {
		g_autofree char *file =
			g_strconcat("objects/pack/", name, NULL);
		if (!export_carries(file) || !g_str_has_suffix(file, suffix))
			continue;

		g_autoptr(GBytes) bytes = map(mirror, file, error);
		if (!add_to_mirror(tar, number, file, bytes, error))
			return false;
	}
	return packs != NULL;
}

/* Reads the refs before the packs, so the packs have all their objects. */
static bool add_mirror(struct archive *tar, const struct mirror_dir *mirror,
		       unsigned number, GError **error)
{
	g_autoptr(GBytes) refs = map(mirror, MIRROR_PACKED_REFS, NULL);
	g_autoptr(GBytes) head = map(mirror, "HEAD", error);

	return head && mirror_dir_verify(mirror, error) &&
	       add_packs(tar, mirror, number, ".pack", error) &&
	       add_packs(tar, mirror, number, ".idx", error) &&
	       add_to_mirror(tar, number, "HEAD", head, error) &&
	       (!refs ||
		add_to_mirror(tar, number, MIRROR_PACKED_REFS, refs, error));
}

static bool add_trailer(int fd, GError **error)
{
	struct digest digest;
	if (!digest_of_fd(fd, &digest))
		return fail_errno(error, "cannot read the export back");

	g_autofree char *line = g_strconcat(
		EXPORT_TRAILER_PREFIX, digest_hex(&digest).text, "\n", NULL);
	return fd_write_all(fd, line, EXPORT_TRAILER_SIZE) ||
	       fail_errno(error, "cannot write the export");
}

bool export_write(struct cache *cache, const struct export_contents *contents,
		  int fd, GError **error)
{
	g_autoptr(GBytes) text = export_contents_format(contents, error);
	if (!text)
		return false;

	g_autoptr(writer_t) tar = archive_write_new();
	if (archive_write_set_format_pax_restricted(tar) != ARCHIVE_OK ||
	    archive_write_open_fd(tar, fd) != ARCHIVE_OK)
		return write_failed(tar, error);
	if (!add(tar, EXPORT_CONTENTS_NAME, text, error) ||
	    !add_blobs(tar, cache, contents->entries, error) ||
	    !add_indexes(tar, contents->indexes, error))
		return false;
	for (unsigned i = 0; i < contents->mirrors->len; i++)
		if (!add_mirror(tar, contents->mirrors->pdata[i], i, error))
			return false;
	if (archive_write_close(tar) != ARCHIVE_OK)
		return write_failed(tar, error);
	return add_trailer(fd, error);
}
