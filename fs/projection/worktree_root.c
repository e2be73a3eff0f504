#include "fs/projection/worktree_root.h"

#include "base/fd.h"
#include "base/path.h"
#include "fetch/client/worktree_find.h"
#include "fetch/protocol/lockfile_path.h"

#include <fcntl.h>
#include <sys/stat.h>

struct worktree_root worktree_root_open(const struct filesystem_options *mount,
					const struct caller *caller,
					const char *directory)
{
	struct worktree_root top = {
		.tree = { .fd = fcntl(mount->backing_fd, F_DUPFD_CLOEXEC, 0),
			  .path = g_strdup(mount->mount_path),
			  .mount_path = mount->mount_path,
			  .backing_fd = mount->backing_fd,
			  .is_isolated = mount->is_isolated,
			  .uid = caller->uid,
			  .gid = caller->gid },
	};

	top.directory = worktree_find_below(&top.tree, directory);
	top.root = path_below(mount->mount_path, top.tree.path);
	return top;
}

void worktree_root_close(struct worktree_root *top)
{
	fd_close(&top->tree.fd);
	g_free((char *)top->tree.path);
}

bool worktree_root_has(const struct filesystem_options *mount, const char *path)
{
	g_auto(worktree_root_t) top =
		worktree_root_open(mount, &(struct caller){ 0 }, path);

	return top.tree.fd >= 0;
}

bool worktree_root_has_git(const struct filesystem_options *mount,
			   const char *path)
{
	g_autofree char *parent = path_parent(path);
	g_auto(worktree_root_t) top =
		worktree_root_open(mount, &(struct caller){ 0 }, parent);
	struct stat st;

	if (top.tree.fd < 0 && *parent)
		return worktree_root_has_git(mount, parent);
	return fstatat(top.tree.fd, ".git", &st, AT_SYMLINK_NOFOLLOW) == 0;
}

static bool exists(const char *path, void *top)
{
	struct stat st;

	return fstatat(((struct worktree_root *)top)->tree.fd, path, &st,
		       AT_SYMLINK_NOFOLLOW) == 0;
}

bool worktree_root_may_be_strict(const struct filesystem_options *mount,
				 const struct caller *caller,
				 const char *directory)
{
	g_autoptr(config_t) config = engine_config(mount->engine);
	g_auto(worktree_root_t) top =
		worktree_root_open(mount, caller, directory);
	if (top.tree.fd < 0 && *directory) {
		g_autofree char *parent = path_parent(directory);

		return worktree_root_may_be_strict(mount, caller, parent);
	}

	g_autofree char *lock = lockfile_path_in_tree(
		top.directory, exists(".git", &top), exists, &top);

	return lock || config_may_be_strict(config);
}
