#include "fs/mount/realpath.h"

#include "base/error.h"
#include "base/path.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

/* As many as the kernel follows. */
#define MAX_LINKS 40

struct walk {
	char *here;
	unsigned links;
	const char *fence; /* a directory not to look into, or NULL */
	bool fenced;	   /* the walk stopped there */
};

static void move_to(struct walk *walk, char *path)
{
	g_free(walk->here);
	walk->here = path;
}

static bool is_behind_fence(const struct walk *walk, const char *path)
{
	return walk->fence && path_contains(walk->fence, path);
}

static bool walk_path(struct walk *walk, const char *path);

static bool walk_name(struct walk *walk, const char *name)
{
	if (strcmp(name, "..") == 0) {
		move_to(walk, g_path_get_dirname(walk->here));
		return true;
	}

	walk->fenced = is_behind_fence(walk, walk->here);
	if (walk->fenced)
		return true;

	g_autofree char *next = g_build_filename(walk->here, name, NULL);
	g_autofree char *target = g_file_read_link(next, NULL);
	if (target)
		return ++walk->links <= MAX_LINKS && walk_path(walk, target);
	move_to(walk, g_steal_pointer(&next));
	return true;
}

static bool walk_path(struct walk *walk, const char *path)
{
	if (g_path_is_absolute(path))
		move_to(walk, g_strdup("/"));

	g_auto(GStrv) names = g_strsplit(path, "/", -1);
	for (char **name = names; *name && !walk->fenced; name++)
		if (**name && strcmp(*name, ".") != 0 &&
		    !walk_name(walk, *name))
			return false;
	return true;
}

/* Where the walk ended: at path, or at the fence. */
static char *follow(const char *path, const char *fence, GError **error)
{
	struct walk walk = { .fence = fence };

	if (!*path)
		return fail_null(error, CHARTFS_ERROR_INVALID,
				 "a path is empty");
	if (!g_path_is_absolute(path) && !(walk.here = getcwd(NULL, 0)))
		return fail_errno_null(error,
				       "cannot find the working directory");
	if (walk_path(&walk, path))
		return walk.here;

	g_free(walk.here);
	errno = ELOOP;
	return fail_errno_null(error, "cannot follow %s", path);
}

char *realpath_resolve(const char *path, GError **error)
{
	return follow(path, NULL, error);
}

bool realpath_check_outside(const char *directory, const char *path,
			    const char *what, GError **error)
{
	g_autofree char *end = follow(path, directory, error);
	if (!end)
		return false;
	if (path_contains(directory, end))
		return fail(error, CHARTFS_ERROR_INVALID, "%s %s lies under %s",
			    what, path, directory);
	return true;
}
