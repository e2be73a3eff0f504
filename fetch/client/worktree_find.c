#include "fetch/client/worktree_find.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/path.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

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

/* The whole file system, as one tree. */
static struct worktree *worktree_new(void)
{
	struct worktree *tree = g_new0(struct worktree, 1);

	tree->path = g_strdup("/");
	tree->fd = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC);
	tree->backing_fd = -1;
	tree->real_directories =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	return tree;
}

char *worktree_realpath(const char *path)
{
	struct worktree *everything = worktree_new();
	g_autofree char *absolute = path_absolute(path);
	g_autofree char *resolved = NULL;
	autofd int fd = worktree_open(everything, absolute, &resolved);
	bool is_missing = fd < 0 && errno == ENOENT;

	worktree_free(everything);
	errno = ENOENT;
	return is_missing ? NULL : realpath(path, NULL);
}

struct worktree *worktree_find(const char *directory, char **relative,
			       GError **error)
{
	g_autofree char *path = realpath(directory, NULL);
	if (!path)
		return fail_errno_null(error, "cannot read %s", directory);

	g_autoptr(worktree_t) tree = worktree_new();
	const char *inside = worktree_find_below(tree, path_below("/", path));
	if (tree->fd < 0)
		return fail_errno_null(error, "cannot read %s", tree->path);
	if (relative)
		*relative = g_strdup(inside);
	return g_steal_pointer(&tree);
}

void worktree_free(struct worktree *tree)
{
	if (!tree)
		return;
	fd_close(&tree->fd);
	g_free((char *)tree->path);
	g_hash_table_unref(tree->real_directories);
	g_free(tree);
}
