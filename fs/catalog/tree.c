#include "fs/catalog/tree.h"

#include "base/fd.h"
#include "base/path.h"
#include "fetch/protocol/git_call.h"
#include "fs/projection/worktree_root.h"

#include <time.h>

static void item_free(void *data)
{
	struct shelf_item *item = data;

	g_free(item->path);
	g_clear_pointer(&item->children, g_ptr_array_unref);
	g_free(item->object);
	g_free(item->target);
	g_free(item);
}

static struct shelf *shelf_new(const char *identity, time_t time, int lease)
{
	struct shelf *shelf = g_atomic_rc_box_new0(struct shelf);

	shelf->identity = g_strdup(identity);
	shelf->time = time;
	shelf->lease = lease;
	shelf->items =
		g_hash_table_new_full(g_str_hash, g_str_equal, NULL, item_free);
	return shelf;
}

struct shelf *shelf_ref(struct shelf *shelf)
{
	return g_atomic_rc_box_acquire(shelf);
}

static void shelf_clear(void *data)
{
	struct shelf *shelf = data;

	g_free(shelf->identity);
	chart_unref(shelf->chart);
	fd_close(&shelf->lease);
	g_hash_table_unref(shelf->items);
}

void shelf_unref(struct shelf *shelf)
{
	g_atomic_rc_box_release_full(shelf, shelf_clear);
}

const struct shelf_item *shelf_find(const struct shelf *shelf, const char *path)
{
	return g_hash_table_lookup(shelf->items, path);
}

/* NULL if the path is taken, or is not in a directory that is there. */
static struct shelf_item *add(struct shelf *shelf, const char *path,
			      mode_t mode, uint64_t size)
{
	g_autofree char *above = path_parent(path);
	const struct shelf_item *parent = shelf_find(shelf, above);
	if (shelf_find(shelf, path) ||
	    (*path &&
	     (!parent || !parent->children || !path_is_name(path_name(path)))))
		return NULL;

	struct shelf_item *item = g_new0(struct shelf_item, 1);
	item->path = g_strdup(path);
	item->mode = mode;
	item->size = size;
	item->children = S_ISDIR(mode) ? g_ptr_array_new() : NULL;
	g_hash_table_insert(shelf->items, item->path, item);
	if (parent)
		g_ptr_array_add(parent->children, item);
	return item;
}

static void add_entry(struct shelf *shelf, const char *path,
		      const struct chart_entry *entry)
{
	mode_t mode = entry->children ? S_IFDIR | 0755 : S_IFREG | 0644;
	struct shelf_item *item = add(shelf, path, mode, entry->size);

	if (item)
		item->offset = entry->offset;
	for (unsigned i = 0; entry->children && i < entry->children->len; i++) {
		const struct chart_entry *child = entry->children->pdata[i];
		g_autofree char *inner = path_child(path, child->name);

		add_entry(shelf, inner, child);
	}
}

struct shelf *shelf_new_chart(struct chart *chart, bool packed)
{
	struct shelf *shelf =
		shelf_new(digest_hex(&chart->digest).text, time(NULL), -1);

	shelf->chart = chart_ref(chart);
	add_entry(shelf, "", packed ? &chart->archive : &chart->root);
	return shelf;
}

static mode_t mode_of(unsigned git_mode)
{
	if (S_ISLNK(git_mode))
		return S_IFLNK | 0777;
	if (S_ISDIR(git_mode))
		return S_IFDIR | 0755;
	return S_IFREG | (git_mode & S_IXUSR ? 0755 : 0644);
}

static bool add_files(struct shelf *shelf, GVariantIter *files)
{
	const char *path, *object, *target;
	unsigned mode, line_ends;
	uint64_t size;

	while (g_variant_iter_next(files, "(^&ayut^&ayu^&ay)", &path, &mode,
				   &size, &object, &line_ends, &target)) {
		struct shelf_item *item = add(shelf, path, mode_of(mode), size);
		if (!item)
			return false;

		item->object = g_strdup(object);
		item->line_ends = line_ends;
		item->target = S_ISLNK(mode) ? g_strdup(target) : NULL;
	}
	return true;
}

struct shelf *shelf_new_revision(GVariant *reply, int lease)
{
	autofd int fd = lease;
	if (!g_variant_is_of_type(reply, G_VARIANT_TYPE(GIT_TREE_TYPE)))
		return NULL;

	const char *commit;
	int64_t committed;
	g_autoptr(GVariantIter) files = NULL;
	g_variant_get(reply, "(^&ayxa" GIT_FILE_TYPE ")", &commit, &committed,
		      &files);

	g_autoptr(shelf_t) shelf =
		shelf_new(commit, committed, g_steal_fd(&fd));
	add(shelf, "", S_IFDIR | 0755, 0);
	return add_files(shelf, files) ? g_steal_pointer(&shelf) : NULL;
}
