#include "cli/mount/run_scope.h"

#include "base/fd.h"
#include "base/git_config.h"
#include "base/log.h"
#include "base/mountinfo.h"
#include "base/path.h"
#include "base/text.h"
#include "fetch/client/real_files.h"
#include "fetch/client/worktree_find.h"
#include "fetch/protocol/lockfile_path.h"
#include "fetch/protocol/manifest_kind.h"

#include <fcntl.h>
#include <string.h>

/* The root of the git work tree around directory, or NULL. */
static char *find_git_root(const char *directory)
{
	g_autoptr(worktree_t) tree = worktree_find(directory, NULL, NULL);

	return tree && strcmp(tree->path, "/") != 0 ? g_strdup(tree->path)
						    : NULL;
}

/* The work tree that has root as a submodule, or NULL. */
static char *find_superproject(const char *root)
{
	g_autofree char *parent = g_path_get_dirname(root);
	g_autofree char *outer = find_git_root(parent);
	if (!outer)
		return NULL;

	/* A clone may just lie in another, such as a home directory in git. */
	g_autofree char *file = g_build_filename(outer, ".gitmodules", NULL);
	g_autofree char *text = text_read(file, NULL);
	return text && git_config_has_submodule(text, path_below(outer, root))
		       ? g_steal_pointer(&outer)
		       : NULL;
}

/* The directory of the nearest lock, or NULL. Nothing is mounted on "/". */
static char *find_locked_root(const char *directory)
{
	g_autofree char *lock = lockfile_path(directory, NULL);

	return lock && !g_str_equal(lock, "/" LOCKFILE_NAME)
		       ? g_path_get_dirname(lock)
		       : NULL;
}

char *run_scope_find(const char *here)
{
	char *root = find_git_root(here);

	for (char *outer; root && (outer = find_superproject(root));
	     root = outer)
		g_free(root);
	return root ?: find_locked_root(here) ?: g_strdup(here);
}

/* Whether the value of this option is a place that the command writes to. */
static bool is_output_option(const char *option)
{
	return g_strv_contains(WORDS("-o", "-d", "--untardir"), option) ||
	       (g_str_has_prefix(option, "--") &&
		(strstr(option, "output") || strstr(option, "destination") ||
		 strstr(option, "cache")));
}

static bool is_manifest_name(const char *name)
{
	for (int kind = 0; kind < PLAN_KIND_COUNT; kind++)
		if (manifest_kind_matches(kind, name))
			return true;
	return false;
}

/* Whether path is a directory, or a manifest in one, that no mount covers. */
static bool is_uncovered(const char *path)
{
	g_autofree char *real = *path ? worktree_realpath(path) : NULL;
	if (!real)
		return false;

	g_autofree char *directory = is_manifest_name(path_name(path))
					     ? g_path_get_dirname(path)
					     : g_strdup(path);
	autofd int fd = open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
	return fd >= 0 && !real_files_on_mount(fd);
}

static void warn(const char *here, const char *path)
{
	g_autoptr(GPtrArray) table = mountinfo_read(NULL);
	const struct mount_entry *mount = mountinfo_containing(table, here);

	log_warning(
		"%s is outside the mount on %s, and gets no charts from it; "
		"start \"chartfs run\" in that directory, or \"chartfs "
		"mount\" one above both",
		path, mount ? mount->path : here);
}

void run_scope_warn(const char *here, char *const *arguments)
{
	for (const char *previous = ""; *arguments; previous = *arguments++) {
		const char *word = *arguments;
		const char *sign = *word == '-' ? strchr(word, '=') : NULL;
		const char *path = sign ? sign + 1 : word;
		g_autofree char *option = sign ? g_strndup(word, sign - word)
					       : g_strdup(previous);
		bool is_output =
			is_output_option(option) && !strchr(option, '=');

		if (!is_output && is_uncovered(path))
			warn(here, path);
	}
}
