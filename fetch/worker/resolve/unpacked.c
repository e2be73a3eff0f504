#include "fetch/worker/resolve/unpacked.h"

#include "base/config.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/guard.h"
#include "base/timing.h"
#include "fetch/protocol/calls.h"
#include "fetch/worker/formats/chart_archive.h"
#include "index/blobs.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>

/* docs/operations.md gives these figures. */
#define MAX_UNPACKING 4
#define MAX_UNUSED 16

struct entry {
	struct unpacked chart;
	struct digest digest;
	struct limits limits; /* those that it was checked against */
	bool ready;
	unsigned users;
	int64_t last_used;
};

static struct {
	GMutex lock; /* guards the rest, and each entry but for its chart */
	GCond changed;
	GQueue entries; /* the most recently used first */
	unsigned unpacking;
} table;

/* Where the files of a chart go as they are unpacked. */
struct writer {
	int fd;
	uint64_t offset;
	GHashTable *offsets; /* by path; a later file replaces an earlier one */
};

struct place {
	uint64_t offset;
	uint64_t size;
};

static bool append(struct writer *writer, GBytes *bytes, GError **error)
{
	size_t size;
	const void *data = g_bytes_get_data(bytes, &size);

	if (writer->fd < 0 || !fd_write_all(writer->fd, data, size))
		return fail(error, CHARTFS_ERROR_IO,
			    "cannot copy the chart: %s", g_strerror(errno));
	writer->offset += size;
	return true;
}

static bool write_file(void *data, const char *path, GBytes *content,
		       GError **error)
{
	struct writer *writer = data;
	const struct place place = { writer->offset,
				     g_bytes_get_size(content) };

	g_hash_table_replace(writer->offsets, g_strdup(path),
			     g_memdup2(&place, sizeof(place)));
	return append(writer, content, error);
}

/* Takes file, which may be -1 with errno set. */
static bool unpack_into(struct entry *entry, GBytes *archive, int file,
			GError **error)
{
	autofd int fd = file;
	g_autoptr(GHashTable) offsets =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
	struct writer writer = { .fd = fd, .offsets = offsets };
	if (!append(&writer, archive, error))
		return false;

	g_autoptr(chart_contents_t) contents = chart_archive_stream(
		archive, &entry->limits, write_file, &writer, error);
	if (!contents)
		return false;

	GVariantBuilder files;
	g_variant_builder_init(&files, G_VARIANT_TYPE(FILES_TYPE));
	for (GTreeNode *node = g_tree_node_first(contents->files); node;
	     node = g_tree_node_next(node)) {
		const char *path = g_tree_node_key(node);
		const struct place *place = g_hash_table_lookup(offsets, path);

		g_variant_builder_add(&files, FILE_FORMAT, path, place->offset,
				      place->size);
	}
	entry->chart = (struct unpacked){
		.name = g_steal_pointer(&contents->name),
		.version = g_steal_pointer(&contents->version),
		.fd = g_steal_fd(&fd),
		.archive_size = g_bytes_get_size(archive),
		.files = g_variant_ref_sink(g_variant_builder_end(&files)),
	};
	return true;
}

static bool unpack(const struct job *job, struct entry *entry, GBytes *given,
		   GError **error)
{
	g_autoptr(GBytes) archive =
		given ? g_bytes_ref(given)
		      : blobs_get(job->cache, &entry->digest, NULL, error);
	if (!archive)
		return false;

	/* On disk the kernel can page it out; but the disk may be full. */
	g_autoptr(GError) cause = NULL;
	if (unpack_into(entry, archive, cache_open_scratch(job->cache), &cause))
		return true;
	if (error_is(cause, CHARTFS_ERROR_IO))
		return unpack_into(entry, archive,
				   memfd_create("chartfs-chart", MFD_CLOEXEC),
				   error);
	g_propagate_error(error, g_steal_pointer(&cause));
	return false;
}

static void entry_free(void *data)
{
	struct entry *entry = data;

	g_free(entry->chart.name);
	g_free(entry->chart.version);
	fd_close(&entry->chart.fd);
	g_variant_unref(entry->chart.files);
	g_free(entry);
}

static struct entry *find_locked(const struct digest *digest,
				 const struct limits *limits)
{
	for (GList *link = table.entries.head; link; link = link->next) {
		struct entry *entry = link->data;

		if (digest_equal(&entry->digest, digest) &&
		    memcmp(&entry->limits, limits, sizeof(*limits)) == 0)
			return entry;
	}
	return NULL;
}

/* Returns an entry that is ready, or a new one for the caller to unpack. */
static struct entry *claim(const struct digest *digest,
			   const struct limits *limits)
{
	struct entry *entry;
	guard(&table.lock);

	while ((entry = find_locked(digest, limits))
		       ? !entry->ready
		       : table.unpacking == MAX_UNPACKING)
		g_cond_wait(&table.changed, &table.lock);

	if (!entry) {
		entry = g_new0(struct entry, 1);
		entry->digest = *digest;
		entry->limits = *limits;
		g_queue_push_head(&table.entries, entry);
		table.unpacking++;
	}
	entry->users++;
	return entry;
}

static const struct unpacked *get(const struct job *job,
				  const struct digest *digest, GBytes *archive,
				  GError **error)
{
	struct entry *entry = claim(digest, &job->config->limits);

	if (!entry->ready) {
		bool unpacked = unpack(job, entry, archive, error);
		guard(&table.lock);

		table.unpacking--;
		g_cond_broadcast(&table.changed);
		if (!unpacked) {
			g_queue_remove(&table.entries, entry);
			g_free(entry);
			return NULL;
		}
		entry->ready = true;
	}
	g_ptr_array_add(job->unpacked, entry);
	return &entry->chart;
}

const struct unpacked *unpacked_from_archive(const struct job *job,
					     GBytes *archive, GError **error)
{
	struct digest digest = digest_of_bytes(archive);

	return get(job, &digest, archive, error);
}

const struct unpacked *unpacked_from_cache(const struct job *job,
					   const struct digest *digest,
					   GError **error)
{
	return get(job, digest, NULL, error);
}

static void release(void *data)
{
	struct entry *entry = data;
	guard(&table.lock);

	entry->users--;
	entry->last_used = g_get_monotonic_time();
	g_queue_remove(&table.entries, entry);
	g_queue_push_head(&table.entries, entry);
}

GPtrArray *unpacked_list_new(void)
{
	return g_ptr_array_new_with_free_func(release);
}

bool unpacked_sweep(void)
{
	/* This is freed last, so that files are closed with no lock held. */
	g_autoptr(GPtrArray) closed =
		g_ptr_array_new_with_free_func(entry_free);
	int64_t oldest = g_get_monotonic_time() - UNPACKED_LIFETIME;
	unsigned unused = 0;
	guard(&table.lock);

	for (GList *link = table.entries.head, *next; link; link = next) {
		struct entry *entry = link->data;

		next = link->next;
		if (entry->users == 0 &&
		    (++unused > MAX_UNUSED || entry->last_used < oldest)) {
			g_ptr_array_add(closed, entry);
			g_queue_delete_link(&table.entries, link);
		}
	}
	return table.entries.length > 0;
}
