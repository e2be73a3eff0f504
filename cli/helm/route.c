#include "cli/helm/route.h"

#include "base/text.h"
#include "cli/helm/args.h"
#include "cli/helm/project_mark_path.h"

#include <unistd.h>

static bool has_prefix(char **argv, const char *prefix)
{
	for (char **word = argv + 1; *word; word++)
		if (g_str_has_prefix(*word, prefix))
			return true;
	return false;
}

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

bool route_needs_chartfs(char **argv)
{
	g_autoptr(GPtrArray) operands = g_ptr_array_new();
	struct helm_args args = { .operands = operands };

	if (!helm_args_parse(argv, &args))
		return may_download(argv);
	if (!(args.command & HELM_TAKES_CHART) || args.repo ||
	    has_prefix(argv, "--dependency-update"))
		return true;

	const char *chart = operands->pdata[operands->len - 1];
	g_autofree char *mark = project_mark_path(chart);
	return access(chart, F_OK) < 0 || access(mark, F_OK) == 0;
}
