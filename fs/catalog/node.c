#include "fs/catalog/node.h"

#include "base/guard.h"
#include "fs/fuse/handles.h"

#include <string.h>

struct spots {
	GMutex lock; /* guards the rest, and each spot's lookups */
	GHashTable *by_id;
	GHashTable *by_path; /* the latest of each */
	uint64_t next_id;
};

static void spot_free(void *data)
{
	struct spot *spot = data;

	g_free(spot->path);
	g_clear_pointer(&spot->exhibit, exhibit_unref);
	g_free(spot);
}

static struct spot *spot_new_locked(struct spots *spots, uint64_t id,
				    const char *path, size_t inner_length)
{
	struct spot *spot = g_new0(struct spot, 1);

	spot->id = id;
	spot->path = g_strdup(path);
	spot->inner = spot->path + strlen(path) - inner_length;
	g_hash_table_insert(spots->by_id, &spot->id, spot);
	g_hash_table_replace(spots->by_path, spot->path, spot);
	return spot;
}

struct spots *spots_new(unsigned incarnation)
{
	struct spots *spots = g_new0(struct spots, 1);

	g_mutex_init(&spots->lock);
	spots->by_id = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL,
					     spot_free);
	spots->by_path = g_hash_table_new(g_str_hash, g_str_equal);
	spots->next_id = incarnation_first_number(incarnation);
	spot_new_locked(spots, FUSE_ROOT_ID, "", 0)->lookups = UINT64_MAX;
	return spots;
}

void spots_free(struct spots *spots)
{
	g_hash_table_unref(spots->by_path);
	g_hash_table_unref(spots->by_id);
	g_mutex_clear(&spots->lock);
	g_free(spots);
}

struct spot *spots_get(struct spots *spots, uint64_t id)
{
	guard(&spots->lock);
	return g_hash_table_lookup(spots->by_id, &id);
}

struct spot *spots_add(struct spots *spots, const char *path,
		       size_t inner_length, struct exhibit *exhibit,
		       uint64_t edition)
{
	guard(&spots->lock);
	struct spot *spot = g_hash_table_lookup(spots->by_path, path);

	if (!spot || spot->edition != edition) {
		spot = spot_new_locked(spots, spots->next_id++, path,
				       inner_length);
		spot->exhibit = exhibit ? exhibit_ref(exhibit) : NULL;
		spot->edition = edition;
	}
	spot->lookups++;
	return spot;
}

void spots_forget(struct spots *spots, uint64_t id, uint64_t lookups)
{
	guard(&spots->lock);
	struct spot *spot = g_hash_table_lookup(spots->by_id, &id);
	if (!spot)
		return;

	spot->lookups -= MIN(lookups, spot->lookups);
	if (spot->lookups > 0)
		return;
	if (g_hash_table_lookup(spots->by_path, spot->path) == spot)
		g_hash_table_remove(spots->by_path, spot->path);
	g_hash_table_remove(spots->by_id, &id);
}
