#include "fs/projection/worktree_root.h"

#include "base/dirtree.h"
#include "base/fd.h"
#include "base/path.h"
#include "fetch/client/worktree_find.h"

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

int64_t worktree_root_lock_age(const struct worktree_root *top)
{
	autofd int git =
		top->tree.fd < 0 ? -1 : worktree_open_git_dir(&top->tree);
	struct stat st;

	if (git < 0 || fstatat(git, "index.lock", &st, AT_SYMLINK_NOFOLLOW) < 0)
		return -1;

	int64_t age = g_get_real_time() - dirtree_modified(&st);
	return ABS(age);
}
