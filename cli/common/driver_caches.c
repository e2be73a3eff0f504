#include "cli/common/driver_caches.h"

#include "base/text.h"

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
