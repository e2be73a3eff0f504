#include "fs/fuse/view.h"

#include "base/path.h"
#include "base/text.h"
#include "fs/caller/helm_command.h"
#include "fs/caller/procfs.h"

#include <fnmatch.h>
#include <string.h>

/*
 * Each list holds shell patterns for the name of an executable's file. None
 * starts with a wildcard.
 */
static const char *const git_and_archivers[] = {
	"git",	    "git-*", "7z",     "7z[arz]", "7zzs",  "bsdcpio", "bsdtar",
	"bsdunzip", "cpio",  "gnutar", "gtar",	  "pax",   "rar",     "star",
	"tar",	    "unar",  "unrar",  "unrar-*", "unzip", "zip",     NULL,
};
static const char *const multi_call_programs[] = { "busybox*", "toybox*",
						   NULL };

/* These run another program, whose executable /proc does not show. */
static const char *const loaders[] = { "ld-*.so*", "ld.so",   "ld64.so*",
				       "qemu-*",   "rosetta", NULL };

static bool is_named(const char *path, const char *const *patterns)
{
	const char *name = path_name(path);

	for (; *patterns; patterns++)
		if (**patterns == *name && fnmatch(*patterns, name, 0) == 0)
			return true;
	return false;
}

bool view_is_chartfs(const char *path)
{
	return is_named(path, WORDS("chartfs", "git-remote-chartfs"));
}

bool view_is_copier(const char *process_name)
{
	return is_named(process_name, WORDS("cp", "mv"));
}

static bool config_names(char **named, const struct facts *facts)
{
	for (char **next = named; next && *next; next++) {
		const char *name = *next;
		if (g_path_is_absolute(name)
			    ? g_str_equal(name, facts->path)
			    : g_str_equal(name, path_name(facts->path)) ||
				      strncmp(name, facts->process_name,
					      MAX_PROCESS_NAME) == 0)
			return true;
	}
	return false;
}

static enum view view_of_applet(char **argv)
{
	const char *applet = argv[0];

	if (is_named(applet, multi_call_programs) && argv[1])
		applet = argv[1];
	return is_named(applet, git_and_archivers) ? VIEW_REAL : VIEW_BY_PATH;
}

static enum view view_of_helm(char **argv)
{
	return helm_command_downloads(argv) ? VIEW_REAL : VIEW_HELM;
}

static enum fact choose_by_arguments(const struct facts *facts,
				     enum view (*view_of)(char **argv),
				     enum view *out)
{
	if (!facts->has_arguments)
		return FACT_ARGUMENTS;
	*out = facts->arguments && facts->arguments[0]
		       ? view_of(facts->arguments)
		       : VIEW_BLIND;
	return FACT_NONE;
}

/*
 * A compressed executable hides its modules, which leaves only its name. The
 * stand-in has to see what helm would, to tell whether it knows that render.
 */
static bool is_helm(const struct facts *facts)
{
	return facts->program == PROGRAM_HELM ||
	       (facts->program == PROGRAM_NO_MODULES &&
		is_named(facts->path,
			 WORDS("helm", "helm[0-9]", "chartfs-helm")));
}

static enum fact choose_by_program(const struct facts *facts, enum view *out)
{
	static const enum view views[PROGRAM_KIND_COUNT] = {
		[PROGRAM_UNREADABLE] = VIEW_BLIND,
		[PROGRAM_NO_MODULES] = VIEW_BY_PATH,
		[PROGRAM_ARGOCD] = VIEW_REAL,
		[PROGRAM_EMBEDS_HELM] = VIEW_LISTED,
		[PROGRAM_OTHER] = VIEW_BY_PATH,
	};

	if (!facts->has_program)
		return FACT_PROGRAM;
	if (is_helm(facts))
		return choose_by_arguments(facts, view_of_helm, out);
	*out = views[facts->program];
	return FACT_NONE;
}

enum fact view_choose(const struct facts *facts, char **named, enum view *out)
{
	bool is_hidden = !*facts->path || is_named(facts->path, loaders);
	const char *name = is_hidden ? facts->process_name : facts->path;
	enum fact missing = FACT_NONE;

	*out = VIEW_BLIND;
	if (is_named(name, git_and_archivers) || view_is_chartfs(name))
		*out = VIEW_REAL;
	else if (is_named(facts->path, multi_call_programs))
		missing = choose_by_arguments(facts, view_of_applet, out);
	else if (!is_hidden)
		missing = choose_by_program(facts, out);

	/* The config does not change what git, Argo CD or helm itself sees. */
	if ((*out == VIEW_BY_PATH || *out == VIEW_BLIND) &&
	    config_names(named, facts))
		*out = VIEW_LISTED;
	return missing;
}
