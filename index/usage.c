#include "index/usage.h"

#include "base/timing.h"
#include "index/json_file.h"

#include <stdatomic.h>
#include <sys/statvfs.h>

/* Downloads and the chart database's journal need room too. */
#define FILESYSTEM_PERCENT 90

/* The number is the version of the format. Another version is another file. */
#define FILE_NAME "usage.1.json"

/* Roughly what an archive adds to the chart database. */
#define RECORD_SIZE 1024

/* Whether the file lacks something that this process has tried to write. */
static atomic_bool is_behind;

static void update(const struct cache *cache, json_file_editor *edit,
		   const void *data)
{
	g_autofree char *path =
		g_build_filename(cache_path(cache), FILE_NAME, NULL);

	if (!json_file_update(path, edit, data, NULL))
		is_behind = true;
}

uint64_t usage_limit(const struct cache *cache, uint64_t max_size)
{
	struct statvfs status;

	if (statvfs(cache_path(cache), &status) != 0 || status.f_blocks == 0)
		return max_size;
	return MIN(max_size, (uint64_t)status.f_blocks * status.f_frsize / 100 *
				     FILESYSTEM_PERCENT);
}

bool usage_estimate(const struct cache *cache, struct usage_estimate *out)
{
	g_autofree char *path =
		g_build_filename(cache_path(cache), FILE_NAME, NULL);
	json_auto_t *object = json_file_read(path, NULL);

	*out = (struct usage_estimate){ json_count(object, "items"),
					json_count(object, "measured"),
					json_count(object, "added") };
	return !is_behind && cache_is_fresh((int64_t)json_count(object, "time"),
					    CACHE_USAGE_LIFETIME);
}

static void add(json_t *object, const void *size)
{
	json_count_set(object, "added",
		       json_count(object, "added") + *(const uint64_t *)size);
}

void usage_note_added(const struct cache *cache, uint64_t size)
{
	update(cache, add, &(uint64_t){ size + RECORD_SIZE });
}

static void clear(json_t *object, const void *data G_GNUC_UNUSED)
{
	json_object_clear(object);
}

void usage_begin_measuring(const struct cache *cache)
{
	is_behind = false;
	update(cache, clear, NULL);
}

/* What was added meanwhile stays, since the measurement may have missed it. */
static void set_measured(json_t *object, const void *data)
{
	const struct usage_estimate *found = data;

	json_count_set(object, "items", found->items);
	json_count_set(object, "measured", found->measured);
	json_count_set(object, "time", g_get_real_time());
}

void usage_end_measuring(const struct cache *cache, uint64_t items,
			 uint64_t bytes)
{
	update(cache, set_measured,
	       &(struct usage_estimate){ .items = items, .measured = bytes });
}
