#include "fetch/client/worktree.h"

#include "base/fd.h"
#include "base/path.h"
#include "fetch/client/real_files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_LINKS 40 /* as in the kernel */

/* A lookup under way, one component at a time. */
struct walk {
	const struct worktree *tree;
	GString *done; /* the path so far, with its links resolved */
	GString *rest; /* the components still to look up */
	int fd;	       /* refers to done; -1 at the root */
	unsigned links;
};

static bool fail_with(int code)
{
	errno = code;
	return false;
}

static void walk_restart(struct walk *walk, const char *path)
{
	g_string_prepend_c(walk->rest, '/');
	g_string_prepend(walk->rest, path);
	g_string_truncate(walk->done, 0);
	fd_close(&walk->fd);
}

/* Opening ".." would leave the tree if a directory were moved meanwhile. */
static bool walk_up(struct walk *walk)
{
	if (walk->done->len == 0)
		return fail_with(EXDEV);

	g_autofree char *parent = g_path_get_dirname(walk->done->str);
	walk_restart(walk, parent);
	return true;
}

static bool walk_link(struct walk *walk, int link)
{
	char target[PATH_MAX];
	ssize_t length = readlinkat(link, "", target, sizeof(target) - 1);
	if (length < 0)
		return false;
	if (++walk->links > MAX_LINKS)
		return fail_with(ELOOP);

	target[length] = '\0';
	if (*target != '/') {
		g_string_prepend_c(walk->rest, '/');
		g_string_prepend(walk->rest, target);
		return true;
	}

	const char *inside = path_below(walk->tree->path, target);
	if (!inside)
		return fail_with(EXDEV);
	walk_restart(walk, inside);
	return true;
}

/* Whether name may be looked up: doing that to a projection starts a fetch. */
static bool may_be_real(const struct walk *walk, int parent, const char *name)
{
	GHashTable *known = walk->tree->real_directories;
	if (!known)
		return true;

	g_autofree char *path = path_child(walk->done->str, name);
	g_autoptr(GHashTable) real = g_hash_table_contains(known, path)
					     ? NULL
					     : real_files_list(parent);
	if (!real)
		return true;

	GHashTableIter all;
	void *sibling, *type;
	g_hash_table_iter_init(&all, real);
	while (g_hash_table_iter_next(&all, &sibling, &type))
		if (GPOINTER_TO_UINT(type) == DT_DIR)
			g_hash_table_add(known,
					 path_child(walk->done->str, sibling));
	return g_hash_table_contains(real, name) || fail_with(ENOENT);
}

static bool walk_down(struct walk *walk, const char *name)
{
	int parent = walk->fd < 0 ? walk->tree->fd : walk->fd;
	autofd int fd =
		may_be_real(walk, parent, name)
			? openat(parent, name, O_PATH | O_NOFOLLOW | O_CLOEXEC)
			: -1;
	struct stat st;
	bool found = fd >= 0 && fstat(fd, &st) == 0;

	if (found && S_ISLNK(st.st_mode))
		return walk_link(walk, fd);

	g_string_append(walk->done, walk->done->len ? "/" : "");
	g_string_append(walk->done, name);
	fd_close(&walk->fd);
	walk->fd = g_steal_fd(&fd);
	return found;
}

static bool walk_all(struct walk *walk)
{
	/* Each ".." starts over, so links full of them need a bound too. */
	for (unsigned steps = 0; walk->rest->len; steps++) {
		if (steps > PATH_MAX)
			return fail_with(ENAMETOOLONG);

		size_t length = strcspn(walk->rest->str, "/");
		g_autofree char *name = g_strndup(walk->rest->str, length);

		g_string_erase(walk->rest, 0,
			       (ssize_t)MIN(length + 1, walk->rest->len));
		if (!*name || strcmp(name, ".") == 0)
			continue;
		if (strcmp(name, "..") == 0 ? !walk_up(walk)
					    : !walk_down(walk, name))
			return false;
	}
	return true;
}

int worktree_open(const struct worktree *tree, const char *path,
		  char **resolved)
{
	g_autoptr(GString) done = g_string_new(NULL);
	g_autoptr(GString) rest = g_string_new(path);
	struct walk walk = { tree, done, rest, .fd = -1 };

	if (walk_all(&walk)) {
		*resolved = g_strdup(done->str);
		return walk.fd >= 0 ? walk.fd
				    : fcntl(tree->fd, F_DUPFD_CLOEXEC, 0);
	}

	fd_close(&walk.fd);
	if (errno == ENOENT) {
		g_autofree char *whole = path_child(done->str, rest->str);

		*resolved = path_in_tree(tree->path, "", whole);
		errno = *resolved ? ENOENT : EXDEV;
	}
	return -1;
}

/* Opens an absolute path that git recorded, which may lie anywhere. */
static int open_recorded(const struct worktree *tree, const char *path)
{
	const char *inside =
		tree->mount_path ? path_below(tree->mount_path, path) : NULL;
	struct worktree around = { .fd = tree->backing_fd,
				   .path = tree->mount_path };
	g_autofree char *resolved = NULL;

	if (inside)
		return worktree_open(&around, inside, &resolved);
	if (tree->is_isolated)
		return -1;

	/* A link could lead back into the mount, so none is followed. */
	autofd int fd = open("/", O_PATH | O_CLOEXEC);
	g_auto(GStrv) names = g_strsplit(path, "/", -1);
	for (char **name = names; *name && fd >= 0; name++) {
		autofd int parent = g_steal_fd(&fd);

		fd = openat(parent, **name ? *name : ".",
			    O_PATH | O_DIRECTORY | O_CLOEXEC |
				    (tree->mount_path ? O_NOFOLLOW : 0));
	}
	return g_steal_fd(&fd);
}

/* Opens name (O_PATH) if it is a regular file. */
static int open_regular(int directory, const char *name)
{
	autofd int fd =
		openat(directory, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
	struct stat st;

	if (fd < 0 || fstat(fd, &st) != 0 || !S_ISREG(st.st_mode))
		return -1;
	return g_steal_fd(&fd);
}

/* The text of a regular file that is no longer than a path, or NULL. */
static char *read_short_file(int directory, const char *name)
{
	autofd int file = open_regular(directory, name);
	autofd int fd =
		file < 0 ? -1 : open(fd_path(file).text, O_RDONLY | O_CLOEXEC);
	g_autoptr(GBytes) bytes = fd < 0 ? NULL : fd_read_all(fd, PATH_MAX);

	return bytes ? g_strdup(g_bytes_get_data(bytes, NULL) ?: "") : NULL;
}

/* Reads the path after prefix in a one-line file, and makes it absolute. */
static char *read_pointer(int directory, const char *name, const char *prefix,
			  const char *base)
{
	g_autofree char *text = read_short_file(directory, name);

	if (!text || !g_str_has_prefix(text, prefix))
		return NULL;
	return g_canonicalize_filename(g_strstrip(text + strlen(prefix)), base);
}

/* Sets *path to the git directory's absolute path. */
static int open_git_dir(const struct worktree *tree, char **path)
{
	int fd = openat(tree->fd, ".git",
			O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

	if (fd >= 0) {
		*path = g_build_filename(tree->path, ".git", NULL);
		return fd;
	}
	*path = read_pointer(tree->fd, ".git", "gitdir:", tree->path);
	return *path ? open_recorded(tree, *path) : -1;
}

int worktree_open_git_dir(const struct worktree *tree)
{
	g_autofree char *path = NULL;

	return open_git_dir(tree, &path);
}

int worktree_open_git_config(const struct worktree *tree)
{
	g_autofree char *path = NULL;
	autofd int own = open_git_dir(tree, &path);
	if (own < 0)
		return -1;

	g_autofree char *common = read_pointer(own, "commondir", "", path);
	autofd int shared = common ? open_recorded(tree, common) : -1;
	return open_regular(common ? shared : own, "config");
}

char *worktree_read_head(const struct worktree *tree)
{
	autofd int git_dir = worktree_open_git_dir(tree);

	return git_dir < 0 ? NULL : read_short_file(git_dir, "HEAD");
}
