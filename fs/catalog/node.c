#include "fs/catalog/node.h"

#include "base/guard.h"
#include "fs/fuse/handles.h"

#include <string.h>

struct catalog_nodes {
	GMutex lock; /* guards the rest, and each node's lookups */
	GHashTable *by_id;
	GHashTable *by_path; /* the latest of each */
	uint64_t next_id;
};

static void catalog_node_free(void *data)
{
	struct catalog_node *node = data;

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

struct catalog_nodes *catalog_nodes_new(unsigned restart_count)
{
	struct catalog_nodes *nodes = g_new0(struct catalog_nodes, 1);

	g_mutex_init(&nodes->lock);
	nodes->by_id = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL,
					     catalog_node_free);
	nodes->by_path = g_hash_table_new(g_str_hash, g_str_equal);
	nodes->next_id = first_number_after_restarts(restart_count);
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
		node = catalog_node_new_locked(nodes, nodes->next_id++, path,
					       inner_length);
		node->slot = slot ? slot_ref(slot) : NULL;
		node->generation = generation;
	}
	node->lookups++;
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
	if (node->lookups > 0)
		return;
	if (g_hash_table_lookup(nodes->by_path, node->path) == node)
		g_hash_table_remove(nodes->by_path, node->path);
	g_hash_table_remove(nodes->by_id, &id);
}
