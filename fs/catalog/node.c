#include "fs/catalog/node.h"

#include "base/guard.h"

#include <fuse_lowlevel.h>
#include <string.h>

struct catalog_nodes {
	GMutex lock; /* guards the rest, and each node's lookups */
	GHashTable *by_id;
	GHashTable *by_path; /* the latest of each */
};

/* The layout of a RECORD_NODE in the catalog, which has the node's id. */
struct saved_node {
	uint64_t lookups; /* changes in place */
	uint64_t slot;
	uint64_t generation;
	uint64_t inner_length;
	char path[];
};

static void catalog_node_free(void *data)
{
	struct catalog_node *node = data;

	record_drop(&node->record);
	g_free(node->path);
	g_clear_pointer(&node->slot, slot_unref);
	g_free(node);
}

static struct catalog_node *catalog_node_new_locked(struct catalog_nodes *nodes,
						    uint64_t id,
						    const char *path,
						    size_t inner_length)
{
	struct catalog_node *node = g_new0(struct catalog_node, 1);

	node->id = id;
	node->path = g_strdup(path);
	node->inner = node->path + strlen(path) - inner_length;
	g_hash_table_insert(nodes->by_id, &node->id, node);
	g_hash_table_replace(nodes->by_path, node->path, node);
	return node;
}

struct catalog_nodes *catalog_nodes_new(void)
{
	struct catalog_nodes *nodes = g_new0(struct catalog_nodes, 1);

	g_mutex_init(&nodes->lock);
	nodes->by_id = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL,
					     catalog_node_free);
	nodes->by_path = g_hash_table_new(g_str_hash, g_str_equal);
	catalog_node_new_locked(nodes, FUSE_ROOT_ID, "", 0)->lookups =
		UINT64_MAX;
	return nodes;
}

void catalog_nodes_free(struct catalog_nodes *nodes)
{
	g_hash_table_unref(nodes->by_path);
	g_hash_table_unref(nodes->by_id);
	g_mutex_clear(&nodes->lock);
	g_free(nodes);
}

static void save(struct catalog_node *node)
{
	const struct saved_node saved = { node->lookups, slot_id(node->slot),
					  node->generation,
					  strlen(node->inner) };

	if (node->record)
		((struct saved_node *)record_data(node->record))->lookups =
			saved.lookups;
	else if (node->id != FUSE_ROOT_ID)
		record_write_with_text(&node->record, RECORD_NODE, node->id,
				       &saved, sizeof(saved), node->path);
}

void catalog_nodes_restore(struct catalog_nodes *nodes, struct slots *slots)
{
	g_autoptr(GPtrArray) records = records_take(RECORD_NODE);

	guard(&nodes->lock);
	for (unsigned i = 0; i < records->len; i++) {
		struct record *record = records->pdata[i];
		const struct saved_node *saved = record_data(record);
		struct slot *slot = slots_find_restored(slots, saved->slot);
		if (saved->generation && !slot) {
			record_drop(&record);
			continue;
		}

		struct catalog_node *node = catalog_node_new_locked(
			nodes, record_id(record), saved->path,
			saved->inner_length);
		node->slot = slot;
		node->generation = saved->generation;
		node->lookups = saved->lookups;
		node->record = record;
	}
}

struct catalog_node *catalog_nodes_get(struct catalog_nodes *nodes, uint64_t id)
{
	guard(&nodes->lock);
	return g_hash_table_lookup(nodes->by_id, &id);
}

struct catalog_node *catalog_nodes_add(struct catalog_nodes *nodes,
				       const char *path, size_t inner_length,
				       struct slot *slot, uint64_t generation)
{
	guard(&nodes->lock);
	struct catalog_node *node = g_hash_table_lookup(nodes->by_path, path);

	if (!node || node->generation != generation) {
		node = catalog_node_new_locked(nodes, record_new_id(), path,
					       inner_length);
		node->slot = slot ? slot_ref(slot) : NULL;
		node->generation = generation;
	}
	node->lookups++;
	save(node);
	return node;
}

void catalog_nodes_forget(struct catalog_nodes *nodes, uint64_t id,
			  uint64_t lookups)
{
	guard(&nodes->lock);
	struct catalog_node *node = g_hash_table_lookup(nodes->by_id, &id);
	if (!node)
		return;

	node->lookups -= MIN(lookups, node->lookups);
	if (node->lookups > 0) {
		save(node);
		return;
	}
	if (g_hash_table_lookup(nodes->by_path, node->path) == node)
		g_hash_table_remove(nodes->by_path, node->path);
	g_hash_table_remove(nodes->by_id, &id);
}
