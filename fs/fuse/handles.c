#include "fs/fuse/handles.h"

#include "base/guard.h"

struct handles {
	GMutex lock; /* guards the rest */
	GHashTable *values;
	uint64_t next;
};

struct handles *handles_new(unsigned restart_count, GDestroyNotify destroy)
{
	struct handles *handles = g_new0(struct handles, 1);
	g_mutex_init(&handles->lock);
	handles->values = g_hash_table_new_full(g_int64_hash, g_int64_equal,
						g_free, destroy);
	handles->next = first_number_after_restarts(restart_count);
	return handles;
}

void handles_free(struct handles *handles)
{
	g_hash_table_unref(handles->values);
	g_mutex_clear(&handles->lock);
	g_free(handles);
}

uint64_t handles_add(struct handles *handles, void *value)
{
	guard(&handles->lock);
	uint64_t number = handles->next++;
	g_hash_table_insert(handles->values, g_memdup2(&number, sizeof(number)),
			    value);
	return number;
}

void *handles_get(struct handles *handles, uint64_t number)
{
	guard(&handles->lock);
	return g_hash_table_lookup(handles->values, &number);
}

void *handles_take(struct handles *handles, uint64_t number)
{
	guard(&handles->lock);
	g_autofree void *key = NULL;
	void *value = NULL;
	g_hash_table_steal_extended(handles->values, &number, &key, &value);
	return value;
}
