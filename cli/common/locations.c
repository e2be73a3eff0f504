#include "cli/common/locations.h"

#include "base/path.h"

#include <errno.h>
#include <glib.h>
#include <sys/stat.h>
#include <unistd.h>

#define CONFIG_NAME "chartfs.conf"
#define SYSTEM_CONFIG_DIRECTORY "/etc/chartfs"

/* The flag's value, else the variable's, as an absolute path; or NULL. */
static char *path_setting(const char *flag, const char *variable)
{
	const char *path = flag ? flag : g_getenv(variable);

	return path && *path ? path_canonical(path) : NULL;
}

/*
 * Whether directory has a config file, readable or not: to pass over one that
 * cannot be read would drop its rules in silence. A directory that is itself
 * out of reach, as in another user's HOME, has none.
 */
static bool holds_config(const char *directory)
{
	g_autofree char *path = g_build_filename(directory, CONFIG_NAME, NULL);
	struct stat status;

	return lstat(directory, &status) == 0 &&
	       (lstat(path, &status) == 0 ||
		(errno != ENOENT && errno != ENOTDIR));
}

/*
 * GLib's function would accept a relative path, which names a place in
 * whichever work tree the command is run in.
 */
static char *user_config_directory(void)
{
	const char *base = g_getenv("XDG_CONFIG_HOME");
	if (base && g_path_is_absolute(base))
		return g_build_filename(base, "chartfs", NULL);

	const char *home = g_getenv("HOME");
	if (home && g_path_is_absolute(home))
		return g_build_filename(home, ".config", "chartfs", NULL);
	return NULL;
}

char *locations_config(const char *flag)
{
	if (flag || g_getenv("CHARTFS_CONFIG"))
		return path_setting(flag, "CHARTFS_CONFIG");

	g_autofree char *own = user_config_directory();
	if (own && holds_config(own))
		return g_build_filename(own, CONFIG_NAME, NULL);
	if (holds_config(SYSTEM_CONFIG_DIRECTORY))
		return g_strdup(SYSTEM_CONFIG_DIRECTORY "/" CONFIG_NAME);
	return NULL;
}

char *locations_cache(const char *flag)
{
	char *path = path_setting(flag, "CHARTFS_CACHE");

	if (path)
		return path;
	if (geteuid() == 0)
		return g_strdup("/var/cache/chartfs");
	return g_build_filename(g_get_user_cache_dir(), "chartfs", NULL);
}

static char *if_executable(const char *directory, const char *name)
{
	g_autofree char *path = g_build_filename(directory, name, NULL);

	return access(path, X_OK) == 0 ? g_steal_pointer(&path) : NULL;
}

char *locations_program(const char *name)
{
	g_autofree char *self = g_file_read_link("/proc/self/exe", NULL);
	g_autofree char *directory = self ? g_path_get_dirname(self) : NULL;

	return directory ? if_executable(directory, name) : NULL;
}

char **locations_search_path(void)
{
	g_auto(GStrv) directories = g_strsplit(
		g_getenv("PATH") ?: "/usr/local/bin:/usr/bin", ":", -1);
	g_autoptr(GStrvBuilder) absolute = g_strv_builder_new();

	/* Like Go, never run what a work tree happens to hold. */
	for (char **directory = directories; *directory; directory++)
		if (g_path_is_absolute(*directory))
			g_strv_builder_add(absolute, *directory);
	return g_strv_builder_end(absolute);
}

char *locations_chartfs(void)
{
	char *path = locations_program("chartfs");
	if (path)
		return path;

	g_auto(GStrv) directories = locations_search_path();
	for (char **directory = directories; !path && *directory; directory++)
		path = if_executable(*directory, "chartfs");
	return path;
}
