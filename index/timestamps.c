#include "index/timestamps.h"

#include "base/dirtree.h"
#include "base/error.h"
#include "base/fd.h"

#include <errno.h>
#include <unistd.h>

static const char *const directories[] = {
	[TIMESTAMPS_REFRESH] = "refreshes",
	[TIMESTAMPS_RENDER] = "renders",
	[TIMESTAMPS_BARRED] = "barred",
	[TIMESTAMPS_LOGIN] = "logins",
};

/* The path of name in the set, or of the set itself if name is NULL. */
static char *path_of(const struct cache *cache, enum timestamp_set set,
		     const char *name)
{
	return g_build_filename(cache_path(cache), directories[set], name,
				NULL);
}

int64_t timestamp_get(const struct cache *cache, enum timestamp_set set,
		      const struct digest *key)
{
	g_autofree char *path = path_of(cache, set, digest_hex(key).text);

	return dirtree_modified_at(path);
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

void timestamp_remove(const struct cache *cache, enum timestamp_set set,
		      const struct digest *key)
{
	g_autofree char *path = path_of(cache, set, digest_hex(key).text);

	unlink(path);
}

void timestamps_trim(const struct cache *cache, enum timestamp_set set,
		     unsigned limit)
{
	g_autofree char *directory = path_of(cache, set, NULL);

	dirtree_keep_newest(directory, limit);
}
