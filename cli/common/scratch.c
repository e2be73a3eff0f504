#include "cli/common/scratch.h"

#include "base/dirtree.h"
#include "base/fd.h"
#include "index/temp_file.h"

#include <stdlib.h>
#include <sys/file.h>

static char *make_directory(const char *cache_path, GError **error)
{
	g_autoptr(cache_t) cache = cache_open(cache_path, NULL);
	g_autofree char *path =
		cache ? cache_file(cache, AREA_TEMP, TEMP_FILE_PREFIX "XXXXXX")
		      : NULL;

	return path && g_mkdtemp(path)
		       ? g_steal_pointer(&path)
		       : g_dir_make_tmp("chartfs-XXXXXX", error);
}

struct scratch *scratch_new(const char *cache, GError **error)
{
	g_autofree char *path = make_directory(cache, error);
	if (!path)
		return NULL;

	struct scratch *scratch = g_new(struct scratch, 1);
	scratch->path = realpath(path, NULL) ?: g_strdup(path);
	scratch->lease = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (scratch->lease >= 0)
		flock(scratch->lease, LOCK_SH);
	return scratch;
}

void scratch_free(struct scratch *scratch)
{
	if (!scratch)
		return;
	dirtree_remove(AT_FDCWD, scratch->path);
	fd_close(&scratch->lease);
	g_free(scratch->path);
	g_free(scratch);
}
