#include "index/timestamps.h"

#include "base/dirtree.h"
#include "base/error.h"
#include "base/fd.h"

#include <errno.h>
#include <unistd.h>

static const char *const directories[] = {
	[TIMESTAMPS_REFRESH] = "refreshes",
	[TIMESTAMPS_RENDER] = "renders",
};

/* The path of name in the set, or of the set itself if name is NULL. */
static char *path_of(const struct cache *cache, enum timestamp_set set,
		     const char *name)
{
	return g_build_filename(cache_path(cache), directories[set], name,
				NULL);
}

static int64_t time_of(const char *path)
{
	struct stat status;

	return lstat(path, &status) == 0 ? dirtree_modified(&status) : 0;
}

int64_t timestamp_get(const struct cache *cache, enum timestamp_set set,
		      const struct digest *key)
{
	g_autofree char *path = path_of(cache, set, digest_hex(key).text);

	return time_of(path);
}

bool timestamp_touch(const struct cache *cache, enum timestamp_set set,
		     const struct digest *key, GError **error)
{
	g_autofree char *directory = path_of(cache, set, NULL);
	if (mkdir(directory, 0700) != 0 && errno != EEXIST)
		return fail_errno(error, "cannot create %s", directory);

	g_autofree char *path = path_of(cache, set, digest_hex(key).text);
	autofd int fd =
		open(path, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
	if (fd < 0)
		return fail_errno(error, "cannot write %s", path);

	/* The kernel's own idea of now lags behind g_get_real_time(). */
	dirtree_set_modified(path, g_get_real_time());
	return true;
}

struct dated_path {
	const char *path;
	int64_t time;
};

static int compare_times(const void *a, const void *b)
{
	const struct dated_path *x = a, *y = b;

	return (x->time > y->time) - (x->time < y->time);
}

void timestamps_trim(const struct cache *cache, enum timestamp_set set,
		     unsigned limit)
{
	g_autofree char *directory = path_of(cache, set, NULL);
	g_autoptr(GDir) listing = g_dir_open(directory, 0, NULL);
	g_autoptr(GPtrArray) paths = g_ptr_array_new_with_free_func(g_free);

	for (const char *name; listing && (name = g_dir_read_name(listing));)
		g_ptr_array_add(paths, g_build_filename(directory, name, NULL));
	if (paths->len <= limit)
		return;

	g_autofree struct dated_path *dated =
		g_new(struct dated_path, paths->len);
	for (unsigned i = 0; i < paths->len; i++)
		dated[i] = (struct dated_path){ paths->pdata[i],
						time_of(paths->pdata[i]) };
	qsort(dated, paths->len, sizeof(*dated), compare_times);
	for (unsigned i = 0; i < paths->len - limit * 3 / 4; i++)
		unlink(dated[i].path);
}
