#include "fetch/client/worktree_find.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/path.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#include <unistd.h>

/* Where the FUSE mount that path is on begins, or NULL if it is on none. */
static char *find_fuse_root(const char *path)
{
	struct statfs filesystem;
	struct stat own, above;
	if (statfs(path, &filesystem) != 0 ||
	    filesystem.f_type != FUSE_SUPER_MAGIC || stat(path, &own) != 0)
		return NULL;

	char *root = g_strdup(path);
	while (strcmp(root, "/") != 0) {
		g_autofree char *parent = g_path_get_dirname(root);

		if (stat(parent, &above) != 0 || above.st_dev != own.st_dev)
			break;
		g_free(root);
		root = g_steal_pointer(&parent);
	}
	return root;
}

/* The nearest directory, up to top, that has a .git; or else top. */
static char *find_root(const char *path, const char *top)
{
	char *root = g_strdup(path);

	while (strcmp(root, top) != 0) {
		g_autofree char *git = g_build_filename(root, ".git", NULL);
		if (access(git, F_OK) == 0)
			break;

		g_autofree char *child = root;
		root = g_path_get_dirname(child);
	}
	return root;
}

/* Whether the mount table calls the FUSE mount at root one of ours. */
static bool is_our_mount(const char *root)
{
	struct stat st;
	g_autofree char *table = NULL;
	if (stat(root, &st) != 0 ||
	    !g_file_get_contents("/proc/self/mountinfo", &table, NULL, NULL))
		return false;

	g_autofree char *pattern =
		g_strdup_printf("^\\d+ \\d+ %u:%u .* - fuse\\.chartfs ",
				major(st.st_dev), minor(st.st_dev));
	return g_regex_match_simple(pattern, table,
				    G_REGEX_MULTILINE | G_REGEX_RAW, 0);
}

struct worktree *worktree_find(const char *directory, char **relative,
			       GError **error)
{
	g_autofree char *path = realpath(directory, NULL);
	if (!path)
		return fail_errno_null(error, "cannot read %s", directory);

	g_autofree char *mount = find_fuse_root(path);
	bool mounted = mount && is_our_mount(mount);
	g_autofree char *root = find_root(path, mounted ? mount : "/");
	int fd = open(root, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (fd < 0)
		return fail_errno_null(error, "cannot read %s", root);

	struct worktree *tree = g_new0(struct worktree, 1);
	*relative = path_in_tree(root, "", path);
	tree->fd = fd;
	tree->path = g_steal_pointer(&root);
	tree->backing_fd = -1;
	tree->shows_projections = mounted;
	return tree;
}

void worktree_free(struct worktree *tree)
{
	if (!tree)
		return;
	fd_close(&tree->fd);
	g_free((char *)tree->path);
	g_free(tree);
}
