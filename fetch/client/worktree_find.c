#include "fetch/client/worktree_find.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/mountinfo.h"
#include "base/path.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

const char *worktree_find_below(struct worktree *tree, const char *directory)
{
	/* A mount must not follow a link, which could lead back into it. */
	int flags = tree->mount_path ? AT_SYMLINK_NOFOLLOW : 0;
	const char *inside = directory;
	autofd int below = -1;
	struct stat st;

	for (const char *rest = directory; *rest && tree->fd >= 0;) {
		autofd int above = g_steal_fd(&below);
		size_t length = strcspn(rest, "/");
		g_autofree char *name = g_strndup(rest, length);

		below = openat(above >= 0 ? above : tree->fd, name,
			       O_PATH | O_NOFOLLOW | O_CLOEXEC);
		const char *end = rest + length;
		rest = end + (*end == '/');
		if (below >= 0 && fstatat(below, ".git", &st, flags) < 0)
			continue;

		g_autofree char *outer = (char *)tree->path;
		g_autofree char *steps = g_strndup(inside, end - inside);
		tree->path = g_build_filename(outer, steps, NULL);
		fd_close(&tree->fd);
		tree->fd = g_steal_fd(&below);
		inside = rest;
	}
	return inside;
}

/* The root of the chartfs mount that path is on, or NULL. */
static const char *find_mount(const char *path)
{
	/* A scan asks about many directories, so the table is kept. */
	static GPtrArray *table;
	struct statfs filesystem;
	struct stat st;
	if (statfs(path, &filesystem) < 0 ||
	    filesystem.f_type != FUSE_SUPER_MAGIC || stat(path, &st) < 0)
		return NULL;

	const struct mount_entry *mount = mountinfo_containing(table, path);
	if (!mount || mount->device != st.st_dev) {
		g_clear_pointer(&table, g_ptr_array_unref);
		table = mountinfo_read(NULL);
		mount = mountinfo_containing(table, path);
	}
	return mount && mount_entry_is_chartfs(mount) ? mount->path : NULL;
}

struct worktree *worktree_find(const char *directory, char **relative,
			       GError **error)
{
	g_autofree char *path = realpath(directory, NULL);
	if (!path)
		return fail_errno_null(error, "cannot read %s", directory);

	const char *mount = find_mount(path);
	struct worktree tree = { .path = g_strdup(mount ?: "/"),
				 .backing_fd = -1,
				 .shows_projections = mount != NULL };
	tree.fd = open(tree.path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	const char *inside =
		worktree_find_below(&tree, path_below(tree.path, path));
	if (tree.fd < 0) {
		error_set_errno(error, "cannot read %s", tree.path);
		g_free((char *)tree.path);
		return NULL;
	}
	*relative = g_strdup(inside);
	return g_memdup2(&tree, sizeof(tree));
}

void worktree_free(struct worktree *tree)
{
	if (!tree)
		return;
	fd_close(&tree->fd);
	g_free((char *)tree->path);
	g_free(tree);
}
