#include "fs/projection/local_subcharts.h"

#include "base/fd.h"
#include "base/path.h"

#include <string.h>

#define LOCAL_SCHEME "file://"

static void add(GPtrArray *found, const struct worktree_root *top,
		const char *path)
{
	g_autofree char *resolved = NULL;
	autofd int fd = worktree_open(&top->tree, path, &resolved);

	if (fd >= 0 && !g_str_equal(top->directory, resolved))
		g_ptr_array_add(found, path_child(top->root, resolved));
}

static void add_linked(GPtrArray *found, const struct worktree_root *top)
{
	g_autofree char *path = path_child(top->directory, "charts");
	g_autofree char *resolved = NULL;
	autofd int fd = worktree_open(&top->tree, path, &resolved);
	g_autoptr(GDir) listing =
		fd < 0 ? NULL : g_dir_open(fd_path(fd).text, 0, NULL);

	for (const char *name; listing && (name = g_dir_read_name(listing));) {
		g_autofree char *child = path_child(resolved, name);

		add(found, top, child);
	}
}

static void add_named(GPtrArray *found, const struct worktree_root *top,
		      const struct chart_decl *decl)
{
	if (!decl->repository ||
	    !g_str_has_prefix(decl->repository, LOCAL_SCHEME))
		return;

	g_autofree char *path =
		path_in_tree(top->tree.path, top->directory,
			     decl->repository + strlen(LOCAL_SCHEME));
	if (path)
		add(found, top, path);
}

GPtrArray *local_subcharts_find(const struct worktree_root *top,
				const struct plan *plan)
{
	GPtrArray *found = g_ptr_array_new_with_free_func(g_free);
	if (top->tree.fd < 0)
		return found;

	add_linked(found, top);
	for (unsigned i = 0; plan && i < plan->decls->len; i++)
		add_named(found, top, plan->decls->pdata[i]);
	return found;
}
