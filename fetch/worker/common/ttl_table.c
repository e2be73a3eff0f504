#include "fetch/worker/common/ttl_table.h"

#include "base/guard.h"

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
	GHashTable *claimed_keys;
	GCond released;
};

struct ttl_table *ttl_table_new(void)
{
	struct ttl_table *table = g_new0(struct ttl_table, 1);

	g_mutex_init(&table->lock);
	table->entries =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
	table->claimed_keys =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	g_cond_init(&table->released);
	return table;
}

static const char *get_locked(struct ttl_table *table, const char *key)
{
	const struct entry *entry = g_hash_table_lookup(table->entries, key);

	return entry && entry->expires > g_get_monotonic_time() ? entry->value
								: NULL;
}

static void put_locked(struct ttl_table *table, const char *key,
		       const char *value, int64_t lifetime)
{
	size_t size = strlen(value) + 1;
	struct entry *entry = g_malloc(sizeof(*entry) + size);

	entry->expires = g_get_monotonic_time() + lifetime;
	memcpy(entry->value, value, size);

	/* Any value can be fetched again, so a full table is simply emptied. */
	if (g_hash_table_size(table->entries) >= MAX_ENTRIES)
		g_hash_table_remove_all(table->entries);
	g_hash_table_replace(table->entries, g_strdup(key), entry);
}

char *ttl_table_get(struct ttl_table *table, const char *key)
{
	guard(&table->lock);
	return g_strdup(get_locked(table, key));
}

void ttl_table_put(struct ttl_table *table, const char *key, const char *value,
		   int64_t lifetime)
{
	guard(&table->lock);
	put_locked(table, key, value, lifetime);
}

bool ttl_table_add(struct ttl_table *table, const char *key, const char *value,
		   int64_t lifetime)
{
	guard(&table->lock);
	if (get_locked(table, key))
		return false;
	put_locked(table, key, value, lifetime);
	return true;
}

bool ttl_table_claim(struct ttl_table *table, const char *key, int64_t deadline)
{
	bool claimed = false;

	g_mutex_lock(&table->lock);
	do
		claimed = g_hash_table_add(table->claimed_keys, g_strdup(key));
	while (!claimed &&
	       g_cond_wait_until(&table->released, &table->lock, deadline));
	g_mutex_unlock(&table->lock);
	return claimed;
}

void ttl_table_release(struct ttl_table *table, const char *key)
{
	g_mutex_lock(&table->lock);
	g_hash_table_remove(table->claimed_keys, key);
	g_cond_broadcast(&table->released);
	g_mutex_unlock(&table->lock);
}
