#include "fs/projection/worktree_root.h"

#include "base/dirtree.h"
#include "base/fd.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

/* Opens the first component of *rest, and moves *rest past it. */
static int step(int directory, const char **rest)
{
	size_t length = strcspn(*rest, "/");
	g_autofree char *name = g_strndup(*rest, length);

	*rest += length + ((*rest)[length] == '/');
	return openat(directory, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
}

static bool has_git(int directory)
{
	struct stat st;

	return fstatat(directory, ".git", &st, AT_SYMLINK_NOFOLLOW) == 0;
}

struct worktree_root worktree_root_open(const struct filesystem_options *mount,
					const struct caller *caller,
					const char *directory)
{
	autofd int root = fcntl(mount->backing_fd, F_DUPFD_CLOEXEC, 0);
	autofd int below = -1;
	const char *inside = directory;

	for (const char *rest = directory; *rest && root >= 0;) {
		autofd int above = g_steal_fd(&below);

		below = step(above >= 0 ? above : root, &rest);
		if (below < 0 || has_git(below)) {
			fd_close(&root);
			root = g_steal_fd(&below);
			inside = rest;
		}
	}

	size_t length = inside - directory;
	char *top = g_strndup(directory, length - (length > 0 && *inside));
	return (struct worktree_root){
		.tree = { .fd = g_steal_fd(&root),
			  .path = g_build_filename(mount->mount_path, top,
						   NULL),
			  .mount_path = mount->mount_path,
			  .backing_fd = mount->backing_fd,
			  .uid = caller->uid,
			  .gid = caller->gid },
		.root = top,
		.directory = inside,
	};
}

void worktree_root_close(struct worktree_root *top)
{
	fd_close(&top->tree.fd);
	g_free((char *)top->tree.path);
	g_free(top->root);
}

bool worktree_root_has(const struct filesystem_options *mount, const char *path)
{
	autofd int fd = step(mount->backing_fd, &path);

	while (*path && fd >= 0) {
		autofd int above = g_steal_fd(&fd);

		fd = step(above, &path);
	}
	return fd >= 0;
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
