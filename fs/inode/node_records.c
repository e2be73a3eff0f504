/* Saves nodes and their names in records, and restores them. */
#include "fs/inode/node_private.h"

#include <fuse_lowlevel.h>

/* The layout of a RECORD_NODE, which has the node's id. */
struct saved_node {
	uint64_t lookups; /* changes in place */
	uint64_t dev;
	uint64_t ino;
	uint32_t type;
	uint32_t is_real;
};

/* The layout of a RECORD_NAME. */
struct saved_name {
	uint64_t node; /* changes in place */
	uint64_t parent;
	char name[];
};

/*
 * A lookup is recorded before the kernel hears of it, and a FORGET is never run
 * again. So a crash can leave the count too high, but never too low.
 */
void node_save(struct node *node)
{
	struct saved_node *old =
		node->record ? record_data(node->record) : NULL;
	const struct saved_node saved = { node->lookups, node->dev, node->ino,
					  node->type, node->real };

	if (old && old->is_real == saved.is_real)
		old->lookups = saved.lookups;
	else if (node->id != FUSE_ROOT_ID)
		record_write(&node->record, RECORD_NODE, node->id, &saved,
			     sizeof(saved));
}

void link_save(struct link *link)
{
	const struct saved_name saved = { link->node->id, link->parent->id };

	if (link->record)
		((struct saved_name *)record_data(link->record))->node =
			saved.node;
	else
		record_write_with_text(&link->record, RECORD_NAME, 0, &saved,
				       sizeof(saved), link->name);
}

/* Returns a reference, or NULL. */
static struct node *restore_node(struct nodes *nodes, struct record *record,
				 struct slots *slots)
{
	const struct saved_node *saved = record_data(record);
	struct projected_file *projected =
		projected_file_restore(slots, record_id(record));
	if (!projected && !saved->is_real) {
		record_drop(&record);
		return NULL;
	}

	struct node *node =
		node_new_locked(nodes, record_id(record), saved->type);
	node->record = record;
	node->projected = projected;
	node->lookups = saved->lookups;
	node->references = 1;
	if (saved->is_real)
		node_make_real_locked(node, saved->dev, saved->ino);
	return node;
}

/* A crash in a rename leaves both names, and then the later record wins. */
static void restore_name(struct nodes *nodes, struct record *record)
{
	const struct saved_name *saved = record_data(record);
	struct node *parent = g_hash_table_lookup(nodes->by_id, &saved->parent);
	struct node *node = g_hash_table_lookup(nodes->by_id, &saved->node);
	if (!parent || !node || node_is_within(parent, node)) {
		record_drop(&record);
		return;
	}

	struct link *link = node_link_locked(parent, saved->name, node);
	record_drop(&link->record);
	link->record = record;
}

void nodes_restore(struct nodes *nodes, struct slots *slots)
{
	g_autoptr(GPtrArray) records = records_take(RECORD_NODE);
	g_autoptr(GPtrArray) names = records_take(RECORD_NAME);
	/* Some are kept only by their children, whose names come later. */
	g_autoptr(GPtrArray) held =
		g_ptr_array_new_with_free_func((GDestroyNotify)node_unref);

	g_mutex_lock(&nodes->lock);
	for (unsigned i = 0; i < records->len; i++) {
		struct node *node =
			restore_node(nodes, records->pdata[i], slots);

		if (node)
			g_ptr_array_add(held, node);
	}
	for (unsigned i = 0; i < names->len; i++)
		restore_name(nodes, names->pdata[i]);
	nodes_unlock(nodes);
}
