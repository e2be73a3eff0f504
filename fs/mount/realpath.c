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
	const char *stop_at; /* a directory not to look into, or NULL */
	bool stopped;	     /* the walk has entered stop_at */
};

static void move_to(struct walk *walk, char *path)
{
	g_free(walk->here);
	walk->here = path;
}

static bool walk_path(struct walk *walk, const char *path);

static bool walk_name(struct walk *walk, const char *name)
{
	if (strcmp(name, "..") == 0) {
		move_to(walk, g_path_get_dirname(walk->here));
		return true;
	}

	walk->stopped =
		walk->stop_at && path_contains(walk->stop_at, walk->here);
	if (walk->stopped)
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
	for (char **name = names; *name && !walk->stopped; name++)
		if (**name && strcmp(*name, ".") != 0 &&
		    !walk_name(walk, *name))
			return false;
	return true;
}

/* Resolves path, but stops on entering stop_at, which may be NULL. */
static char *follow(const char *path, const char *stop_at, GError **error)
{
	struct walk walk = { .stop_at = stop_at };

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

bool realpath_check_outside(const char *mount_path, const char *path,
			    const char *what, GError **error)
{
	g_autofree char *end = follow(path, mount_path, error);
	if (!end)
		return false;
	if (path_contains(mount_path, end))
		return fail(error, CHARTFS_ERROR_INVALID,
			    "%s %s lies under %s, where chartfs would wait for "
			    "itself to read it; keep it elsewhere",
			    what, path, mount_path);
	return true;
}
