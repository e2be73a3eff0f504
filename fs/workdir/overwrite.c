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
	struct nodes *nodes;
	struct node *chart;
	struct content copied;
	GHashTable *written; /* paths inside the chart */
	bool just_deleted;
	bool has_new_manifest;
	bool has_new_template; /* or other file in a subdirectory */
};

struct overwrites {
	struct workdir *workdir;
	atomic_bool is_watching;

	GMutex lock; /* guards watches, and all that it holds */
	GPtrArray *watches;
};

static void watch_free(void *data)
{
	struct watch *watch = data;

	nodes_unref(watch->nodes, watch->chart);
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
	if (chart) {
		const struct watch watch = {
			.nodes = workdir->nodes,
			.chart = chart,
			.copied = projected_file_content(chart->projected),
			.written = g_hash_table_new_full(
				g_str_hash, g_str_equal, g_free, NULL),
		};

		g_ptr_array_add(overwrites->watches,
				g_memdup2(&watch, sizeof(watch)));
		overwrites->is_watching = true;
	}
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
	if (change == CHANGE_DELETED)
		return is_patch;

	bool unpacked = change == CHANGE_UNPACKED;
	g_hash_table_add(watch->written, g_strdup(inner));
	watch->has_new_manifest |= unpacked && strcmp(inner, "Chart.yaml") == 0;
	watch->has_new_template |= unpacked && strchr(inner, '/');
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
