#include "cli/helm/project_mark_path.h"

#include "base/path.h"

#include <glib.h>

char *project_mark_path(const char *directory)
{
	g_autofree char *chart = g_canonicalize_filename(directory, NULL);
	g_autofree char *parent = g_path_get_dirname(chart);

	return g_strconcat(parent, "/" PROJECT_MARK_PREFIX, path_name(chart),
			   NULL);
}
