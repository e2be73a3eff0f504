/*
 * The memory is a header and then a row of blocks, each a power of two in size.
 * A block is never split or merged, so the row can be walked whenever a process
 * has died. Only the lists of free blocks are private to the process.
 */
#include "fs/state/record.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/guard.h"
#include "base/log.h"
#include "fs/state/record_memory.h"

#include <errno.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAGIC "chartfs"

/* Address space only. A file that the kernel knows takes about 128 bytes. */
#define CAPACITY_BITS 30
#define CAPACITY ((size_t)1 << CAPACITY_BITS)
#define GROWTH ((size_t)1 << 16)
#define MIN_BLOCK_BITS 6

/* The pages of a free block of this size or more go back to the kernel. */
#define LARGE_BLOCK_BITS 16

struct header {
	char magic[sizeof(MAGIC)];
	uint64_t format;
	_Atomic uint64_t end; /* of the last block */
	_Atomic uint64_t last_id;
};

struct record {
	uint8_t bits;	      /* the block has 1 << bits bytes */
	_Atomic uint8_t kind; /* set last, and cleared first */
	uint8_t revision;     /* counts the rewrites, and wraps round */
	bool has_fd;
	uint32_t size;
	uint64_t id;
	char data[];
};

static struct header unshared = { .last_id = 1 };

static struct {
	/* These are set while the process has one thread. */
	struct header *header;
	int fd;
	struct descriptors *descriptors;
	GHashTable *inherited[RECORD_KINDS]; /* by id, until they are taken */

	atomic_bool is_writable;

	GMutex lock; /* guards the rest */
	size_t file_size;
	GPtrArray *free[CAPACITY_BITS + 1];
	bool has_warned;
} memory = { .header = &unshared };

static struct record *block_at(size_t offset)
{
	return (struct record *)((char *)memory.header + offset);
}

static size_t block_size(const struct record *block)
{
	return (size_t)1 << block->bits;
}

static struct record *append_locked(unsigned bits)
{
	size_t start = memory.header->end;
	size_t end = start + ((size_t)1 << bits);
	if (end > CAPACITY)
		return NULL;

	if (end > memory.file_size) {
		size_t size = (end + GROWTH - 1) / GROWTH * GROWTH;

		if (ftruncate(memory.fd, (off_t)size) < 0)
			return NULL;
		memory.file_size = size;
	}
	block_at(start)->bits = bits;
	memory.header->end = end;
	return block_at(start);
}

static struct record *allocate(size_t size)
{
	unsigned bits = MAX(g_bit_storage(sizeof(struct record) + size - 1),
			    MIN_BLOCK_BITS);
	struct record *block = NULL;

	guard(&memory.lock);
	if (bits <= CAPACITY_BITS) {
		GPtrArray *free = memory.free[bits];

		block = free->len ? g_ptr_array_steal_index(free, free->len - 1)
				  : append_locked(bits);
	}
	if (!block && !memory.has_warned)
		log_warning("there is no room to record the mount's state; "
			    "callers may notice a crash or a takeover");
	memory.has_warned |= !block;
	return block;
}

static void return_pages(struct record *block)
{
	size_t page = sysconf(_SC_PAGESIZE);
	char *start = block->data + -(uintptr_t)block->data % page;
	char *end = (char *)block + block_size(block);

	if (end > start)
		madvise(start, (end - start) / page * page, MADV_REMOVE);
}

static void release(struct record *block)
{
	block->kind = RECORD_FREE;
	if (block->bits >= LARGE_BLOCK_BITS)
		return_pages(block);

	guard(&memory.lock);
	g_ptr_array_add(memory.free[block->bits], block);
}

bool records_are_kept(void)
{
	return memory.is_writable;
}

uint64_t record_new_id(void)
{
	return ++memory.header->last_id;
}

void record_write(struct record **record, enum record_kind kind, uint64_t id,
		  const void *data, size_t size)
{
	struct record *old = *record;
	struct record *new = memory.is_writable ? allocate(size) : NULL;
	if (!new) {
		record_drop(record);
		return;
	}

	new->revision = old ? old->revision + 1 : 0;
	new->has_fd = old && old->has_fd;
	new->id = old ? old->id : id ?: record_new_id();
	new->size = size;
	if (data)
		memcpy(new->data, data, size);
	else
		memset(new->data, 0, size);
	new->kind = kind;

	if (old)
		release(old);
	*record = new;
}

void record_write_with_text(struct record **record, enum record_kind kind,
			    uint64_t id, const void *data, size_t size,
			    const char *text)
{
	size_t text_size = strlen(text) + 1;
	g_autofree char *joined = g_malloc(size + text_size);

	memcpy(mempcpy(joined, data, size), text, text_size);
	record_write(record, kind, id, joined, size + text_size);
}

void record_write_value(struct record **record, enum record_kind kind,
			uint64_t id, GVariant *value)
{
	g_autoptr(GVariant) owned = g_variant_ref_sink(value);

	record_write(record, kind, id, g_variant_get_data(owned),
		     g_variant_get_size(owned));
}

void record_drop(struct record **record)
{
	struct record *old = g_steal_pointer(record);
	if (!old || !memory.is_writable)
		return;

	uint64_t id = old->id;
	bool has_fd = old->has_fd;
	int saved = errno;
	release(old);
	if (has_fd)
		descriptors_drop(memory.descriptors, id);
	errno = saved;
}

void record_destroy(void *record)
{
	record_drop(&(struct record *){ record });
}

void record_keep_fd(struct record *record, int fd)
{
	if (record && !record->has_fd && memory.is_writable)
		record->has_fd =
			descriptors_keep(memory.descriptors, record->id, fd);
}

uint64_t record_id(const struct record *record)
{
	return record ? record->id : 0;
}

size_t record_size(const struct record *record)
{
	return record->size;
}

void *record_data(struct record *record)
{
	return record->data;
}

static int compare_ids(const void *first, const void *second)
{
	uint64_t a = record_id(*(struct record *const *)first);
	uint64_t b = record_id(*(struct record *const *)second);

	return (a > b) - (a < b);
}

GPtrArray *records_take(enum record_kind kind)
{
	GPtrArray *records = g_ptr_array_new();
	GHashTableIter all;

	g_hash_table_iter_init(&all, memory.inherited[kind]);
	for (void *record; g_hash_table_iter_next(&all, NULL, &record);)
		g_ptr_array_add(records, record);
	g_hash_table_remove_all(memory.inherited[kind]);
	g_ptr_array_sort(records, compare_ids);
	return records;
}

struct record *record_take(enum record_kind kind, uint64_t id)
{
	void *record = NULL;

	g_hash_table_steal_extended(memory.inherited[kind], &id, NULL, &record);
	return record;
}

GVariant *record_value(struct record *record, const char *type)
{
	g_autoptr(GBytes) bytes = g_bytes_new(record->data, record->size);

	return g_variant_ref_sink(
		g_variant_new_from_bytes(G_VARIANT_TYPE(type), bytes, false));
}

int record_take_fd(struct record *record)
{
	int fd = descriptors_take(memory.descriptors, record->id);

	record->has_fd = fd >= 0;
	return fd;
}

int record_memory_new(GError **error)
{
	const struct header header = { MAGIC, RECORD_FORMAT, sizeof(header),
				       1 };
	autofd int fd = memfd_create("chartfs-state", MFD_CLOEXEC);

	if (fd >= 0 && fd_write_all(fd, &header, sizeof(header)))
		return g_steal_fd(&fd);
	error_set_errno(error, "cannot create the mount's state");
	return -1;
}

bool record_memory_check(int fd, GError **error)
{
	struct header header;

	if (pread(fd, &header, sizeof(header), 0) != sizeof(header) ||
	    memcmp(header.magic, MAGIC, sizeof(MAGIC)) != 0)
		return fail(error, CHARTFS_ERROR_CORRUPT,
			    "the mount's state is damaged");
	return header.format == RECORD_FORMAT ||
	       fail(error, CHARTFS_ERROR_INVALID,
		    "the mount's state has format %" G_GUINT64_FORMAT
		    ", and this chartfs reads only format %d",
		    header.format, RECORD_FORMAT);
}

/* A process that has died in record_write() leaves two revisions. */
static void inherit(struct record *record)
{
	GHashTable *table = memory.inherited[record->kind];
	struct record *other = g_hash_table_lookup(table, &record->id);

	if (other && (uint8_t)(record->revision + 1) == other->revision) {
		release(record);
		return;
	}
	g_hash_table_replace(table, &record->id, record);
	if (other)
		release(other);
}

static bool find_records(void)
{
	size_t end = memory.header->end;
	if (end > MIN(memory.file_size, CAPACITY))
		return false;

	for (size_t at = sizeof(struct header); at < end;) {
		struct record *block = block_at(at);
		if (block->bits < MIN_BLOCK_BITS ||
		    block->bits > CAPACITY_BITS ||
		    block_size(block) > end - at ||
		    block->kind >= RECORD_KINDS ||
		    block->size > block_size(block) - sizeof(*block))
			return false;

		if (block->kind == RECORD_FREE)
			g_ptr_array_add(memory.free[block->bits], block);
		else
			inherit(block);
		at += block_size(block);
	}
	return true;
}

bool record_memory_attach(int fd, struct descriptors *descriptors,
			  GError **error)
{
	struct stat st;
	void *start = fstat(fd, &st) < 0
			      ? MAP_FAILED
			      : mmap(NULL, CAPACITY, PROT_READ | PROT_WRITE,
				     MAP_SHARED, fd, 0);
	if (start == MAP_FAILED)
		return fail_errno(error, "cannot map the mount's state");

	memory.header = start;
	memory.fd = fd;
	memory.descriptors = descriptors;
	memory.file_size = st.st_size;
	for (size_t i = 0; i < G_N_ELEMENTS(memory.inherited); i++)
		memory.inherited[i] =
			g_hash_table_new(g_int64_hash, g_int64_equal);
	for (size_t i = 0; i < G_N_ELEMENTS(memory.free); i++)
		memory.free[i] = g_ptr_array_new();

	memory.is_writable = find_records();
	return memory.is_writable || fail(error, CHARTFS_ERROR_CORRUPT,
					  "the mount's state is damaged");
}

void record_memory_drop_untaken(void)
{
	for (enum record_kind kind = 0; kind < RECORD_KINDS; kind++) {
		g_autoptr(GPtrArray) untaken = records_take(kind);

		g_ptr_array_set_free_func(untaken, record_destroy);
	}
}

void record_memory_freeze(void)
{
	memory.is_writable = false;
}

void record_memory_detach(void)
{
	record_memory_freeze();
	if (memory.header != &unshared)
		munmap(memory.header, CAPACITY);
	memory.header = &unshared;
	for (size_t i = 0; i < G_N_ELEMENTS(memory.inherited); i++)
		g_clear_pointer(&memory.inherited[i], g_hash_table_unref);
	for (size_t i = 0; i < G_N_ELEMENTS(memory.free); i++)
		g_clear_pointer(&memory.free[i], g_ptr_array_unref);
}
