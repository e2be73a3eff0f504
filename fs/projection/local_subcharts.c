#include "fs/projection/local_subcharts.h"

#include "base/fd.h"
#include "base/path.h"

#include <string.h>

#define LOCAL_SCHEME "file://"

static void add(GPtrArray *parts, const struct territory *territory,
		const char *path)
{
	g_autofree char *resolved = NULL;
	autofd int fd = worktree_open(&territory->tree, path, &resolved);

	/* One that lies inside the chart is never projected into anyway. */
	if (fd >= 0 && !path_contains(territory->directory, resolved))
		g_ptr_array_add(parts, path_child(territory->root, resolved));
}

static void add_linked(GPtrArray *parts, const struct territory *territory)
{
	g_autofree char *path = path_child(territory->directory, "charts");
	g_autofree char *resolved = NULL;
	autofd int fd = worktree_open(&territory->tree, path, &resolved);
	g_autoptr(GDir) listing =
		fd < 0 ? NULL : g_dir_open(fd_path(fd).text, 0, NULL);

	for (const char *name; listing && (name = g_dir_read_name(listing));) {
		g_autofree char *child = path_child(resolved, name);

		add(parts, territory, child);
	}
}

static void add_named(GPtrArray *parts, const struct territory *territory,
		      const struct claim *claim)
{
	if (!claim->repository ||
	    !g_str_has_prefix(claim->repository, LOCAL_SCHEME))
		return;

	g_autofree char *path =
		worktree_join(territory->tree.path, territory->directory,
			      claim->repository + strlen(LOCAL_SCHEME));
	if (path)
		add(parts, territory, path);
}

GPtrArray *parts_find(const struct territory *territory,
		      const struct plan *plan)
{
	GPtrArray *parts = g_ptr_array_new_with_free_func(g_free);
	if (territory->tree.fd < 0)
		return parts;

	add_linked(parts, territory);
	for (unsigned i = 0; plan && i < plan->claims->len; i++)
		add_named(parts, territory, plan->claims->pdata[i]);
	return parts;
}
