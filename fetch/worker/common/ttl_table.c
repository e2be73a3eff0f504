#include "fetch/worker/common/ttl_table.h"

#include <glib.h>
#include <string.h>

#define MAX_ENTRIES 4096

struct entry {
	int64_t expires;
	char value[];
};

struct memo {
	GMutex lock; /* guards both tables */
	GHashTable *entries;
	GHashTable *claims;
	GCond released;
};

struct memo *memo_new(void)
{
	struct memo *memo = g_new0(struct memo, 1);

	g_mutex_init(&memo->lock);
	memo->entries =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
	memo->claims =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	g_cond_init(&memo->released);
	return memo;
}

void memo_free(struct memo *memo)
{
	if (!memo)
		return;
	g_hash_table_unref(memo->entries);
	g_hash_table_unref(memo->claims);
	g_cond_clear(&memo->released);
	g_mutex_clear(&memo->lock);
	g_free(memo);
}

char *memo_get(struct memo *memo, const char *key)
{
	g_mutex_lock(&memo->lock);
	const struct entry *entry = g_hash_table_lookup(memo->entries, key);
	char *value = entry && entry->expires > g_get_monotonic_time()
			      ? g_strdup(entry->value)
			      : NULL;
	g_mutex_unlock(&memo->lock);
	return value;
}

void memo_put(struct memo *memo, const char *key, const char *value,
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

bool memo_claim(struct memo *memo, const char *key, int64_t deadline)
{
	bool claimed = false;

	g_mutex_lock(&memo->lock);
	do
		claimed = g_hash_table_add(memo->claims, g_strdup(key));
	while (!claimed &&
	       g_cond_wait_until(&memo->released, &memo->lock, deadline));
	g_mutex_unlock(&memo->lock);
	return claimed;
}

void memo_release(struct memo *memo, const char *key)
{
	g_mutex_lock(&memo->lock);
	g_hash_table_remove(memo->claims, key);
	g_cond_broadcast(&memo->released);
	g_mutex_unlock(&memo->lock);
}
