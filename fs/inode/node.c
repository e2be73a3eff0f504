#include "fs/inode/node_private.h"

#include "base/guard.h"

#include <fuse_lowlevel.h>
#include <string.h>

/* The latest empty projections stay, as the kernel may be about to fill them.
 */
#define SPARED_EMPTY_NODES 256

static unsigned file_hash(const void *key)
{
	const struct node *node = key;
	return (unsigned)(node->ino ^ node->ino >> 32 ^ node->dev);
}

static gboolean file_equal(const void *a, const void *b)
{
	const struct node *left = a, *right = b;
	return left->ino == right->ino && left->dev == right->dev;
}

static unsigned link_hash(const void *key)
{
	const struct link *link = key;
	return g_str_hash(link->name) ^ (unsigned)link->parent->id * 0x9e3779b1;
}

static gboolean link_equal(const void *a, const void *b)
{
	const struct link *left = a, *right = b;
	return left->parent == right->parent &&
	       strcmp(left->name, right->name) == 0;
}

static void node_free(void *data, void *table)
{
	struct nodes *nodes = table;
	struct node *node = data;
	nodes->finalize(node, nodes->data);
	record_drop(&node->record);
	g_clear_pointer(&node->projected, projected_file_free);
	g_free(node);
}

/* Closing a deleted file is what erases it, which may take long. */
void nodes_unlock(struct nodes *nodes)
{
	GSList *unused = g_steal_pointer(&nodes->unused);
	g_slist_free_full(g_steal_pointer(&nodes->old_records), record_destroy);
	g_mutex_unlock(&nodes->lock);
	g_slist_foreach(unused, node_free, nodes);
	g_slist_free(unused);
}

struct node *node_new_locked(struct nodes *nodes, uint64_t id, mode_t mode)
{
	struct node *node = g_new0(struct node, 1);
	node->table = nodes;
	node->id = id;
	node->type = mode & S_IFMT;
	node->age.data = node;
	g_hash_table_insert(nodes->by_id, &node->id, node);
	g_queue_push_tail_link(&nodes->by_age, &node->age);
	return node;
}

void node_make_real_locked(struct node *node, dev_t dev, ino_t ino)
{
	node->dev = dev;
	node->ino = ino;
	node->real = true;
	/* This displaces a node whose inode number has been used again. */
	g_hash_table_add(node->table->by_file, node);
}

static void forget_file_locked(struct nodes *nodes, struct node *node)
{
	if (g_hash_table_lookup(nodes->by_file, node) == node)
		g_hash_table_remove(nodes->by_file, node);
}

static struct link *find_link_locked(struct nodes *nodes, struct node *parent,
				     const char *name)
{
	struct link key = { .parent = parent, .name = name };
	return g_hash_table_lookup(nodes->links, &key);
}

static void unchain(struct link *link)
{
	struct link **place = &link->node->links;
	while (*place != link)
		place = &(*place)->next;
	*place = link->next;
}

/* Returns the parent, whose reference passes to the caller. */
static struct node *detach_locked(struct nodes *nodes, struct link *link)
{
	struct node *parent = link->parent;
	unchain(link);
	nodes->old_records = g_slist_prepend(nodes->old_records, link->record);
	g_hash_table_remove(nodes->links, link);
	return parent;
}

static bool is_unused(const struct node *node)
{
	return node->lookups == 0 && node->references == 0;
}

/* Removes node if it is unused, and in turn the ancestors it was keeping. */
static void collect_locked(struct nodes *nodes, struct node *node)
{
	GSList *pending = is_unused(node) ? g_slist_prepend(NULL, node) : NULL;
	while (pending) {
		node = pending->data;
		pending = g_slist_delete_link(pending, pending);

		g_hash_table_remove(nodes->by_id, &node->id);
		forget_file_locked(nodes, node);
		g_queue_unlink(&nodes->by_age, &node->age);
		nodes->unused = g_slist_prepend(nodes->unused, node);

		while (node->links) {
			struct node *parent = detach_locked(nodes, node->links);
			parent->references--;
			if (is_unused(parent))
				pending = g_slist_prepend(pending, parent);
		}
	}
}

static void unref_locked(struct nodes *nodes, struct node *node)
{
	node->references--;
	collect_locked(nodes, node);
}

static void drop_link_locked(struct nodes *nodes, struct link *link)
{
	unref_locked(nodes, detach_locked(nodes, link));
}

struct link *node_link_locked(struct node *parent, const char *name,
			      struct node *node)
{
	struct nodes *nodes = node->table;
	struct link *link = find_link_locked(nodes, parent, name);
	if (link) {
		unchain(link);
	} else {
		size_t size = strlen(name) + 1;
		link = g_malloc(sizeof(*link) + size);
		link->parent = parent;
		link->record = NULL;
		link->name = memcpy(link + 1, name, size);
		parent->references++;
		g_hash_table_add(nodes->links, link);
	}
	link->node = node;
	link->next = node->links;
	node->links = link;

	/* A directory has one name; it has been moved underneath. */
	if (S_ISDIR(node->type) && link->next)
		drop_link_locked(nodes, link->next);
	return link;
}

static void touch_locked(struct nodes *nodes, struct node *node)
{
	g_queue_unlink(&nodes->by_age, &node->age);
	g_queue_push_tail_link(&nodes->by_age, &node->age);
}

static struct node *parent_of(const struct node *node)
{
	return node->links ? node->links->parent : NULL;
}

bool node_is_within(const struct node *node, const struct node *ancestor)
{
	while (node && node != ancestor)
		node = parent_of(node);
	return node != NULL;
}

struct nodes *nodes_new(const struct stat *root, node_finalizer *finalize,
			void *data)
{
	struct nodes *nodes = g_new0(struct nodes, 1);
	nodes->finalize = finalize;
	nodes->data = data;
	g_mutex_init(&nodes->lock);
	nodes->by_id = g_hash_table_new(g_int64_hash, g_int64_equal);
	nodes->by_file = g_hash_table_new(file_hash, file_equal);
	nodes->links =
		g_hash_table_new_full(link_hash, link_equal, g_free, NULL);

	struct node *node = node_new_locked(nodes, FUSE_ROOT_ID, S_IFDIR);
	node->references = 1;
	node_make_real_locked(node, root->st_dev, root->st_ino);
	return nodes;
}

void nodes_free(struct nodes *nodes)
{
	g_hash_table_unref(nodes->links);
	g_hash_table_unref(nodes->by_file);
	g_hash_table_unref(nodes->by_id);
	while (!g_queue_is_empty(&nodes->by_age))
		node_free(g_queue_pop_head_link(&nodes->by_age)->data, nodes);
	g_mutex_clear(&nodes->lock);
	g_free(nodes);
}

struct node *nodes_get(struct nodes *nodes, uint64_t id)
{
	guard(&nodes->lock);
	return g_hash_table_lookup(nodes->by_id, &id);
}

struct node *nodes_acquire(struct nodes *nodes, uint64_t id)
{
	guard(&nodes->lock);
	struct node *node = g_hash_table_lookup(nodes->by_id, &id);

	if (node)
		node->references++;
	return node;
}

static struct node *node_for_file_locked(struct nodes *nodes,
					 struct node *parent, const char *name,
					 const struct stat *st)
{
	mode_t type = st->st_mode & S_IFMT;
	struct node key = { .dev = st->st_dev, .ino = st->st_ino };
	struct node *node = g_hash_table_lookup(nodes->by_file, &key);
	if (node && node->type == type)
		return node;

	struct link *link = find_link_locked(nodes, parent, name);
	node = link ? link->node : NULL;
	if (!node || node->real || node->type != type ||
	    !node->projected->copied_up)
		node = node_new_locked(nodes, record_new_id(), type);
	node_make_real_locked(node, st->st_dev, st->st_ino);
	return node;
}

struct node *nodes_add(struct nodes *nodes, struct node *parent,
		       const char *name, const struct stat *st)
{
	g_mutex_lock(&nodes->lock);
	struct node *node = node_for_file_locked(nodes, parent, name, st);
	if (S_ISDIR(node->type) && node_is_within(parent, node)) {
		node = NULL;
	} else {
		node->lookups++;
		node_save(node);
		touch_locked(nodes, node);
		link_save(node_link_locked(parent, name, node));
	}
	nodes_unlock(nodes);
	return node;
}

/* Whether node is a projection with no content, no known child and no user. */
static bool is_empty_projection(const struct node *node)
{
	const struct projected_file *projected = node->projected;

	return !node->real && node->references == 0 &&
	       (!projected->slot ||
		!slot_has_content(projected->slot, projected->generation));
}

/* Returns whether it dropped any, which may have emptied their parents. */
static bool drop_empty_locked(struct nodes *nodes)
{
	struct node *node = g_queue_peek_tail(&nodes->by_age);
	unsigned found = 0;

	/* A reference keeps the walk's next node from going with its child. */
	node->references++;
	while (node) {
		struct node *older =
			node->age.prev ? node->age.prev->data : NULL;

		if (older)
			older->references++;
		node->references--;
		if (is_empty_projection(node) && ++found > SPARED_EMPTY_NODES)
			node->lookups = 0;
		collect_locked(nodes, node);
		node = older;
	}
	return found > SPARED_EMPTY_NODES;
}

/* Walks the table so seldom that the cost for each new node is constant. */
static void count_projected_locked(struct nodes *nodes)
{
	if (++nodes->newly_projected <
	    2 * SPARED_EMPTY_NODES + nodes->by_age.length / 4)
		return;
	nodes->newly_projected = 0;
	while (drop_empty_locked(nodes))
		continue;
}

struct node *nodes_add_projected(struct nodes *nodes, struct node *parent,
				 const char *name,
				 struct projected_file *projected)
{
	g_mutex_lock(&nodes->lock);
	struct link *link = find_link_locked(nodes, parent, name);
	struct node *node = link ? link->node : NULL;
	if (!node || node->real ||
	    !projected_file_equal(node->projected, projected)) {
		node = node_new_locked(nodes, record_new_id(),
				       projected->status.st_mode);
		node->projected = g_steal_pointer(&projected);
		projected_file_save(node->projected, node->id);
	}
	node->lookups++;
	node_save(node);
	node->references++;
	touch_locked(nodes, node);
	link_save(node_link_locked(parent, name, node));
	if (!projected)
		count_projected_locked(nodes);
	nodes_unlock(nodes);

	g_clear_pointer(&projected, projected_file_free);
	return node;
}

void nodes_forget(struct nodes *nodes, struct node *node, uint64_t lookups)
{
	g_mutex_lock(&nodes->lock);
	node->lookups -= MIN(lookups, node->lookups);
	node_save(node);
	collect_locked(nodes, node);
	nodes_unlock(nodes);
}

struct node *nodes_child(struct nodes *nodes, struct node *parent,
			 const char *name)
{
	guard(&nodes->lock);
	struct link *link = find_link_locked(nodes, parent, name);
	if (!link)
		return NULL;
	link->node->references++;
	return link->node;
}

struct node *nodes_parent(struct nodes *nodes, const struct node *node,
			  char **name)
{
	guard(&nodes->lock);
	struct node *parent = parent_of(node);
	if (!parent)
		return NULL;
	parent->references++;
	*name = g_strdup(node->links->name);
	return parent;
}

struct node *nodes_ref(struct nodes *nodes, struct node *node)
{
	guard(&nodes->lock);
	node->references++;
	return node;
}

void nodes_unref(struct nodes *nodes, struct node *node)
{
	g_mutex_lock(&nodes->lock);
	unref_locked(nodes, node);
	nodes_unlock(nodes);
}

char *nodes_name(struct nodes *nodes, const struct node *node)
{
	guard(&nodes->lock);
	return node->links ? g_strdup(node->links->name) : NULL;
}

bool nodes_has_name(struct nodes *nodes, const struct node *node)
{
	guard(&nodes->lock);
	return node->links != NULL;
}

char *nodes_path(struct nodes *nodes, const struct node *directory,
		 const char *name)
{
	g_autoptr(GString) path = g_string_new(name);
	guard(&nodes->lock);
	for (; directory->id != FUSE_ROOT_ID;
	     directory = parent_of(directory)) {
		if (!directory->links)
			return NULL;
		if (path->len > 0)
			g_string_prepend_c(path, '/');
		g_string_prepend(path, directory->links->name);
	}
	return g_string_free(g_steal_pointer(&path), FALSE);
}

bool nodes_unlink(struct nodes *nodes, struct node *parent, const char *name,
		  const struct node *node)
{
	g_mutex_lock(&nodes->lock);
	struct link *link = find_link_locked(nodes, parent, name);
	bool is_found = link && (!node || link->node == node);
	if (is_found)
		drop_link_locked(nodes, link);
	nodes_unlock(nodes);
	return is_found;
}

void nodes_retire(struct nodes *nodes, struct node *node)
{
	g_mutex_lock(&nodes->lock);
	forget_file_locked(nodes, node);
	while (node->links)
		drop_link_locked(nodes, node->links);
	nodes_unlock(nodes);
}

static gboolean is_nameless(void *key, void *value G_GNUC_UNUSED,
			    void *data G_GNUC_UNUSED)
{
	const struct node *node = key;

	return !node->links && node->id != FUSE_ROOT_ID;
}

void nodes_retire_nameless(struct nodes *nodes)
{
	guard(&nodes->lock);
	g_hash_table_foreach_remove(nodes->by_file, is_nameless, NULL);
}

/* Drops a name, and returns a reference to the node that had it, if any. */
static struct node *take_name_locked(struct nodes *nodes, struct node *parent,
				     const char *name)
{
	struct link *link = find_link_locked(nodes, parent, name);
	if (!link)
		return NULL;
	struct node *node = link->node;
	node->references++;
	drop_link_locked(nodes, link);
	return node;
}

/* Consumes what take_name_locked() returned. */
static void give_name_locked(struct nodes *nodes, struct node *parent,
			     const char *name, struct node *node)
{
	if (!node)
		return;
	/* The table may lag behind moves made underneath. */
	if (!node_is_within(parent, node))
		link_save(node_link_locked(parent, name, node));
	unref_locked(nodes, node);
}

void nodes_rename(struct nodes *nodes, struct node *parent, const char *name,
		  struct node *new_parent, const char *new_name, bool exchange)
{
	g_mutex_lock(&nodes->lock);
	struct node *source = take_name_locked(nodes, parent, name);
	struct node *target = take_name_locked(nodes, new_parent, new_name);
	give_name_locked(nodes, new_parent, new_name, source);
	if (exchange)
		give_name_locked(nodes, parent, name, target);
	else if (target)
		unref_locked(nodes, target);
	nodes_unlock(nodes);
}

size_t nodes_surplus(struct nodes *nodes, size_t limit, uint64_t *ids,
		     size_t size)
{
	guard(&nodes->lock);
	size_t count = 0;
	while (count < size && limit + count < nodes->by_age.length) {
		struct node *node = g_queue_peek_head(&nodes->by_age);
		touch_locked(nodes, node);
		ids[count++] = node->id;
	}
	return count;
}
