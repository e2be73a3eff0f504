#include "cli/helm/route.h"

#include "base/text.h"
#include "cli/helm/args.h"
#include "cli/helm/project_mark_path.h"
#include "fetch/protocol/lockfile_path.h"

#include <errno.h>
#include <unistd.h>

/* For a command line that is not understood, so any word may be the command. */
static bool may_download(char **argv)
{
	const char *const *commands = WORDS(
		"dep", "dependencies", "dependency", "fetch", "inspect",
		"install", "package", "pull", "show", "template", "upgrade");

	for (char **word = argv + 1; *word; word++)
		if (g_strv_contains(commands, *word))
			return true;
	return false;
}

/*
 * A charts/ that a mount projects opens by path, but its parent does not list
 * it. The mount has applied the lock, and would hide the archives from chartfs.
 */
static bool projects_charts(const char *chart)
{
	g_autoptr(GDir) listing = g_dir_open(chart, 0, NULL);
	const char *name;

	errno = 0;
	while (listing && (name = g_dir_read_name(listing)))
		if (g_ascii_strcasecmp(name, "charts") == 0)
			return false;
	return listing && errno == 0;
}

bool route_has_locked_archives(const char *chart)
{
	g_autofree char *charts = g_build_filename(chart, "charts", NULL);
	g_autoptr(GDir) listing = g_dir_open(charts, 0, NULL);
	const char *name;

	while (listing && (name = g_dir_read_name(listing))) {
		if (g_str_has_suffix(name, ".tgz")) {
			g_autofree char *lock = lockfile_path(chart, NULL);

			return lock && !projects_charts(chart);
		}
	}
	return false;
}

bool route_needs_chartfs(char **argv)
{
	g_autoptr(GPtrArray) operands = g_ptr_array_new();
	struct helm_args args = { .operands = operands };

	if (!helm_args_parse(argv, &args))
		return may_download(argv);
	if (!(args.command & HELM_TAKES_CHART) || args.repo ||
	    args.dependency_update)
		return true;

	const char *chart = operands->pdata[operands->len - 1];
	g_autofree char *mark = project_mark_path(chart);
	return access(chart, F_OK) < 0 || access(mark, F_OK) == 0 ||
	       route_has_locked_archives(chart);
}
