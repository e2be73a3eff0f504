#include "fs/workdir/overwrite.h"

#include "base/fd.h"
#include "base/guard.h"
#include "base/path.h"
#include "base/timing.h"
#include "fs/workdir/copy_up.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

/* A chart that has just been copied up. */
struct watch {
	struct node *chart;
	struct content copied;
	GHashTable *written; /* paths inside the chart */
	bool just_deleted;
	bool has_new_manifest;
	bool has_new_template; /* or other file in a subdirectory */
	struct record *record;
};

/* A RECORD_OVERWRITE: the ids of the node and the content, and the rest. */
#define WATCH_TYPE "(ttaaybbb)"

struct overwrites {
	struct workdir *workdir;
	atomic_bool is_watching;

	GMutex lock; /* guards watches, and all that it holds */
	GPtrArray *watches;
};

static void watch_free(void *data)
{
	struct watch *watch = data;

	record_drop(&watch->record);
	node_unref(watch->chart);
	content_clear(&watch->copied);
	g_hash_table_unref(watch->written);
	g_free(watch);
}

struct overwrites *overwrites_new(struct workdir *workdir)
{
	struct overwrites *overwrites = g_new0(struct overwrites, 1);

	overwrites->workdir = workdir;
	g_mutex_init(&overwrites->lock);
	overwrites->watches = g_ptr_array_new_with_free_func(watch_free);
	return overwrites;
}

void overwrites_free(struct overwrites *overwrites)
{
	g_ptr_array_unref(overwrites->watches);
	g_mutex_clear(&overwrites->lock);
	g_free(overwrites);
}

/* Takes chart and copied. */
static struct watch *add_watch_locked(struct overwrites *overwrites,
				      struct node *chart, struct content copied)
{
	struct watch *watch = g_new0(struct watch, 1);

	watch->chart = chart;
	watch->copied = copied;
	watch->written =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	g_ptr_array_add(overwrites->watches, watch);
	overwrites->is_watching = true;
	return watch;
}

static void save_watch(struct watch *watch)
{
	const struct slot_content *owner = watch->copied.owner;
	g_autofree void *written =
		g_hash_table_get_keys_as_array(watch->written, NULL);

	record_write_value(&watch->record, RECORD_OVERWRITE, 0,
			   g_variant_new("(tt^aaybbb)", watch->chart->id,
					 owner ? record_id(owner->record) : 0,
					 written, watch->just_deleted,
					 watch->has_new_manifest,
					 watch->has_new_template));
}

static void restore_watch(struct overwrites *overwrites, struct record *record)
{
	g_autoptr(GVariant) saved = record_value(record, WATCH_TYPE);
	g_auto(GStrv) written = NULL;
	uint64_t node, content;
	gboolean just_deleted, has_new_manifest, has_new_template;
	g_variant_get(saved, "(tt^aaybbb)", &node, &content, &written,
		      &just_deleted, &has_new_manifest, &has_new_template);

	struct workdir *workdir = overwrites->workdir;
	g_autoptr(node_t) chart = nodes_acquire(workdir->nodes, node);
	if (!chart || !chart->projected) {
		record_drop(&record);
		return;
	}

	struct content copied = projected_file_content_in(
		chart->projected,
		slots_find_restored_content(workdir->slots, content));
	struct watch *watch =
		add_watch_locked(overwrites, g_steal_pointer(&chart), copied);
	for (char **path = written; *path; path++)
		g_hash_table_add(watch->written, g_strdup(*path));
	watch->just_deleted = just_deleted;
	watch->has_new_manifest = has_new_manifest;
	watch->has_new_template = has_new_template;
	watch->record = record;
}

void overwrites_restore(struct overwrites *overwrites)
{
	g_autoptr(GPtrArray) records = records_take(RECORD_OVERWRITE);

	guard(&overwrites->lock);
	for (unsigned i = 0; i < records->len; i++)
		restore_watch(overwrites, records->pdata[i]);
}

/* A reference to the chart that a projected directory is part of, or NULL. */
static struct node *find_chart(struct nodes *nodes, struct node *directory)
{
	struct node *node = nodes_ref(nodes, directory);

	while (node &&
	       (!node->projected || node->projected->kind != PROJECTED_CHART)) {
		g_autofree char *name = NULL;
		struct node *child = node;

		node = nodes_parent(nodes, child, &name);
		nodes_unref(nodes, child);
	}
	return node;
}

bool overwrite_copy_up(fuse_req_t req, struct node *directory)
{
	struct workdir *workdir = workdir_of(req);
	struct overwrites *overwrites = workdir->overwrites;
	if (caller_of(req).process != 0)
		return copy_up_chart(workdir, directory);

	guard(&overwrites->lock);
	if (directory->real)
		return true;
	if (!copy_up_chart(workdir, directory))
		return false;

	struct node *chart = find_chart(workdir->nodes, directory);
	if (chart)
		save_watch(add_watch_locked(
			overwrites, chart,
			projected_file_content(chart->projected)));
	return true;
}

bool overwrite_prepare(fuse_req_t req, struct node *directory, bool exclusive)
{
	if (exclusive && !directory->real &&
	    projected_file_is_in_chart(directory->projected) &&
	    caller_of(req).process == 0)
		return overwrite_copy_up(req, directory);
	return copy_up_parent(workdir_of(req), directory);
}

/*
 * Deletes the files of entry, the directory at path, that nobody has written.
 * Directories stay: the unpacker has seen them, and will not create them.
 * node is NULL if the kernel does not know the directory.
 */
static void delete_copies(struct workdir *workdir, const struct watch *watch,
			  int fd, struct node *node,
			  const struct chart_entry *entry, const char *path)
{
	for (unsigned i = 0; fd >= 0 && i < entry->children->len; i++) {
		const struct chart_entry *child = entry->children->pdata[i];
		g_autofree char *inner = path_child(path, child->name);
		if (g_hash_table_contains(watch->written, inner))
			continue;

		struct node *known =
			node ? nodes_child(workdir->nodes, node, child->name)
			     : NULL;
		if (child->children) {
			autofd int below = openat(
				fd, child->name,
				O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

			delete_copies(workdir, watch, below, known, child,
				      inner);
		} else {
			/* First, as a new file may get its inode number at
			 * once. */
			if (known)
				nodes_retire(workdir->nodes, known);
			unlinkat(fd, child->name, 0);
			if (known)
				workdir_expire(workdir, known);
		}
		if (known)
			nodes_unref(workdir->nodes, known);
	}
	if (node) {
		node->content_stamp = 0;
		workdir_expire(workdir, node);
	}
}

/* Returns whether the watch is over. */
static bool note_path(struct workdir *workdir, struct watch *watch,
		      const char *path, enum change change)
{
	g_autofree char *chart = nodes_path(workdir->nodes, watch->chart, NULL);
	const char *inner = chart ? path_below(chart, path) : NULL;
	if (!inner || !watch->copied.entry)
		return false;

	bool is_patch = watch->just_deleted && change == CHANGE_DELETED;
	watch->just_deleted = change == CHANGE_DELETED;
	if (change == CHANGE_DELETED) {
		save_watch(watch);
		return is_patch;
	}

	bool unpacked = change == CHANGE_UNPACKED;
	g_hash_table_add(watch->written, g_strdup(inner));
	watch->has_new_manifest |= unpacked && strcmp(inner, "Chart.yaml") == 0;
	watch->has_new_template |= unpacked && strchr(inner, '/');
	save_watch(watch);
	if (!watch->has_new_manifest || !watch->has_new_template)
		return false;

	autoborrowed directory = backing_borrow(workdir->backing, watch->chart);
	delete_copies(workdir, watch, directory.fd, watch->chart,
		      watch->copied.entry, "");
	return true;
}

void overwrites_note(struct overwrites *overwrites, struct node *node,
		     const char *name, enum change change)
{
	if (!overwrites->is_watching)
		return;

	struct workdir *workdir = overwrites->workdir;
	g_autofree char *path = nodes_path(workdir->nodes, node, name);
	guard(&overwrites->lock);
	for (unsigned i = overwrites->watches->len; path && i-- > 0;)
		if (note_path(workdir, overwrites->watches->pdata[i], path,
			      change))
			g_ptr_array_remove_index_fast(overwrites->watches, i);
}

void overwrites_sweep(struct overwrites *overwrites)
{
	int64_t oldest = g_get_monotonic_time() - OVERWRITE_WINDOW;

	guard(&overwrites->lock);
	for (unsigned i = overwrites->watches->len; i-- > 0;) {
		const struct watch *watch = overwrites->watches->pdata[i];

		if (watch->chart->projected->copied_up < oldest)
			g_ptr_array_remove_index_fast(overwrites->watches, i);
	}
	overwrites->is_watching = overwrites->watches->len > 0;
}
