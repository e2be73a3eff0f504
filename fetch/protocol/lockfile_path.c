#include "fetch/protocol/lockfile_path.h"

#include "base/path.h"

#include <errno.h>
#include <glib.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The path of the nearest file called name, at or above directory. */
static char *find_above(const char *directory, const char *name,
			lockfile_probe *exists, void *data)
{
	g_autofree char *rest = g_strdup(directory);

	for (;; *(strrchr(rest, '/') ?: rest) = '\0') {
		g_autofree char *path = path_child(rest, name);

		if (exists(path, data))
			return g_steal_pointer(&path);
		if (!*rest)
			return NULL;
	}
}

char *lockfile_path_in_tree(const char *directory, bool is_git,
			    lockfile_probe *exists, void *data)
{
	return find_above(is_git ? "" : directory, LOCKFILE_NAME, exists, data);
}

static bool exists_below(const char *path, void *root)
{
	g_autofree char *whole = g_build_filename(root, path, NULL);

	return access(whole, F_OK) == 0 || errno == ELOOP;
}

/* A link to nothing counts too: it is a lock that cannot be read. */
static bool has_entry_below(const char *path, void *root)
{
	g_autofree char *whole = g_build_filename(root, path, NULL);
	struct stat st;

	return lstat(whole, &st) == 0;
}

/* The real path of directory, or of as much of it as exists. */
static char *nearest_real(const char *directory)
{
	g_autofree char *path = path_absolute(directory);
	char *real;

	while (!(real = realpath(path, NULL)) && path[1])
		*MAX(strrchr(path, '/'), path + 1) = '\0';
	return real ?: g_strdup("/");
}

char *lockfile_path(const char *directory, char **git_root)
{
	g_autofree char *real = nearest_real(directory);
	g_autofree char *git = find_above(real + 1, ".git", exists_below, "/");
	g_autofree char *top = git ? path_parent(git) : NULL;
	g_autofree char *root = g_strconcat("/", top, NULL);
	g_autofree char *path = lockfile_path_in_tree(real + 1, git != NULL,
						      has_entry_below, root);

	if (git_root)
		*git_root = git ? g_strdup(root) : NULL;
	return path ? g_build_filename(root, path, NULL) : NULL;
}
