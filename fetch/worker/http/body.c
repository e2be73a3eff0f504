#include "fetch/worker/http/body.h"

#include "base/error.h"
#include "base/fd.h"
#include "index/cache.h"

#include <errno.h>
#include <stdatomic.h>
#include <sys/mman.h>

/* docs/operations.md gives these figures. */
#define MEMORY_BUDGET (UINT64_C(128) << 20)
#define DISK_BUDGET (UINT64_C(1) << 30)

/* Tokens, manifests and most charts stay in memory whatever the budget. */
#define SMALL_BODY (256 << 10)

static _Atomic uint64_t in_memory;
static _Atomic uint64_t on_disk;

struct body {
	struct cache *cache;
	size_t size;
	GByteArray *memory; /* NULL once it has moved to the file */
	int fd;
	void *mapping; /* of the file, once that is complete */
};

struct body *body_new(struct cache *cache)
{
	struct body *body = g_new(struct body, 1);

	*body = (struct body){ .cache = cache,
			       .memory = g_byte_array_new(),
			       .fd = -1 };
	return body;
}

void body_free(struct body *body)
{
	if (!body)
		return;
	atomic_fetch_sub(body->memory ? &in_memory : &on_disk, body->size);
	g_clear_pointer(&body->memory, g_byte_array_unref);
	if (body->mapping)
		munmap(body->mapping, body->size);
	fd_close(&body->fd);
	g_free(body);
}

static bool write_to_file(struct body *body, const void *bytes, size_t size,
			  GError **error)
{
	if (on_disk + size > DISK_BUDGET)
		return fail(error, CHARTFS_ERROR_IO,
			    "too many large downloads are under way");
	if (body->fd < 0 || !fd_write_all(body->fd, bytes, size))
		return fail(error, CHARTFS_ERROR_IO,
			    "cannot store the download: %s", g_strerror(errno));
	on_disk += size;
	return true;
}

static bool move_to_file(struct body *body, GError **error)
{
	body->fd = cache_open_scratch(body->cache);
	if (!write_to_file(body, body->memory->data, body->size, error))
		return false;

	in_memory -= body->size;
	g_clear_pointer(&body->memory, g_byte_array_unref);
	return true;
}

bool body_append(struct body *body, const void *bytes, size_t size,
		 GError **error)
{
	if (body->memory && body->size + size > SMALL_BODY &&
	    in_memory + size > MEMORY_BUDGET && !move_to_file(body, error))
		return false;

	if (body->memory) {
		g_byte_array_append(body->memory, bytes, size);
		in_memory += size;
	} else if (!write_to_file(body, bytes, size, error)) {
		return false;
	}
	body->size += size;
	return true;
}

size_t body_size(const struct body *body)
{
	return body->size;
}

GBytes *body_free_to_bytes(struct body *body, GError **error)
{
	if (!body->memory) {
		void *mapping = mmap(NULL, body->size, PROT_READ, MAP_PRIVATE,
				     body->fd, 0);
		if (mapping == MAP_FAILED) {
			error_set_errno(error, "cannot read the download");
			body_free(body);
			return NULL;
		}
		body->mapping = mapping;
	}
	return g_bytes_new_with_free_func(
		body->memory ? body->memory->data : body->mapping, body->size,
		(GDestroyNotify)body_free, body);
}
