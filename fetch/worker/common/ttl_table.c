#include "fetch/worker/common/ttl_table.h"

#include <glib.h>
#include <string.h>

#define MAX_ENTRIES 4096

struct entry {
	int64_t expires;
	char value[];
};

struct ttl_table {
	GMutex lock; /* guards both tables */
	GHashTable *entries;
	GHashTable *decls;
	GCond released;
};

struct ttl_table *ttl_table_new(void)
{
	struct ttl_table *memo = g_new0(struct ttl_table, 1);

	g_mutex_init(&memo->lock);
	memo->entries =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
	memo->decls =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	g_cond_init(&memo->released);
	return memo;
}

void ttl_table_free(struct ttl_table *memo)
{
	if (!memo)
		return;
	g_hash_table_unref(memo->entries);
	g_hash_table_unref(memo->decls);
	g_cond_clear(&memo->released);
	g_mutex_clear(&memo->lock);
	g_free(memo);
}

char *ttl_table_get(struct ttl_table *memo, const char *key)
{
	g_mutex_lock(&memo->lock);
	const struct entry *entry = g_hash_table_lookup(memo->entries, key);
	char *value = entry && entry->expires > g_get_monotonic_time()
			      ? g_strdup(entry->value)
			      : NULL;
	g_mutex_unlock(&memo->lock);
	return value;
}

void ttl_table_put(struct ttl_table *memo, const char *key, const char *value,
		   int64_t lifetime)
{
	size_t size = strlen(value) + 1;
	struct entry *entry = g_malloc(sizeof(*entry) + size);

	entry->expires = g_get_monotonic_time() + lifetime;
	memcpy(entry->value, value, size);

	g_mutex_lock(&memo->lock);
	/* Every value can be had again, so nothing cleverer is called for. */
	if (g_hash_table_size(memo->entries) >= MAX_ENTRIES)
		g_hash_table_remove_all(memo->entries);
	g_hash_table_replace(memo->entries, g_strdup(key), entry);
	g_mutex_unlock(&memo->lock);
}

bool ttl_table_claim(struct ttl_table *memo, const char *key, int64_t deadline)
{
	bool claimed = false;

	g_mutex_lock(&memo->lock);
	do
		claimed = g_hash_table_add(memo->decls, g_strdup(key));
	while (!claimed &&
	       g_cond_wait_until(&memo->released, &memo->lock, deadline));
	g_mutex_unlock(&memo->lock);
	return claimed;
}

void ttl_table_release(struct ttl_table *memo, const char *key)
{
	g_mutex_lock(&memo->lock);
	g_hash_table_remove(memo->decls, key);
	g_cond_broadcast(&memo->released);
	g_mutex_unlock(&memo->lock);
}
