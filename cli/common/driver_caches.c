#include "cli/common/driver_caches.h"

#include "base/error.h"
#include "base/path.h"
#include "base/text.h"
#include "base/user.h"

#include <sys/stat.h>

char **driver_caches_list(const char *cache)
{
	g_autofree char *folder = g_build_filename(cache, DRIVER_CACHES, NULL);
	g_autoptr(GDir) listing = g_dir_open(folder, 0, NULL);
	GPtrArray *paths = g_ptr_array_new();

	for (const char *name; listing && (name = g_dir_read_name(listing));)
		g_ptr_array_add(paths, g_build_filename(folder, name, NULL));
	g_ptr_array_sort(paths, text_compare_elements);
	g_ptr_array_add(paths, NULL);
	return (char **)g_ptr_array_free(paths, false);
}

static bool is_drivers(const char *path)
{
	g_autofree char *caches = g_build_filename(path, DRIVER_CACHES, NULL);
	g_autofree char *volumes = g_build_filename(path, DRIVER_VOLUMES, NULL);

	return g_file_test(caches, G_FILE_TEST_IS_DIR) &&
	       g_file_test(volumes, G_FILE_TEST_IS_DIR);
}

bool driver_caches_enter(const char *cache, GError **error)
{
	if (is_drivers(cache))
		return fail(error, CHARTFS_ERROR_INVALID,
			    "%s is the CSI driver's; choose a namespace, with "
			    "--cache %s/" DRIVER_CACHES "/NAME",
			    cache, cache);

	g_autofree char *path = g_canonicalize_filename(cache, NULL);
	g_autofree char *parent = g_path_get_dirname(path);
	g_autofree char *top = g_path_get_dirname(parent);
	struct stat st;
	if (!g_str_equal(path_name(parent), DRIVER_CACHES) ||
	    !is_drivers(top) || stat(path, &st) < 0)
		return true;
	return user_become(st.st_uid, st.st_gid, error);
}
