#include "cli/mount/mount_flags.h"

#include "base/error.h"
#include "base/path.h"
#include "fs/fuse/device.h"
#include "fs/mount/realpath.h"

#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *const watcher_names[] = {
	[WATCHER_NONE] = "none",
	[WATCHER_SERVICE_MANAGER] = "service-manager",
	[WATCHER_PARENT] = "parent",
};

void mount_flags_clear(struct mount_flags *flags)
{
	g_free(flags->backing);
	g_free(flags->metrics);
	g_free(flags->worker_user);
	g_free(flags->pod);
	g_strfreev(flags->option_lists);
	log_options_clear(&flags->logging);
	options_clear(&flags->options);
	mount_options_clear(&flags->mount_options);
}

bool mount_flags_is_premounted(const struct mount_flags *flags)
{
	return device_parse_path(flags->options.operands[0]) >= 0;
}

uid_t mount_flags_worker_user(const struct mount_flags *flags)
{
	guint64 user = 0;

	g_ascii_string_to_unsigned(flags->worker_user ?: "", 10, 1,
				   UINT32_MAX - 1, &user, NULL);
	return user;
}

static bool apply_option_lists(struct mount_flags *flags, GError **error)
{
	for (char **list = flags->option_lists; list && *list; list++)
		if (!mount_options_parse(&flags->mount_options, *list, error))
			return false;
	if (flags->catalog)
		flags->mount_options.flags |= MS_RDONLY;
	return true;
}

static bool check_usage(struct mount_flags *flags, GError **error)
{
	/* These would hide the files of the current directory. */
	if (!flags->options.operands[0] && (flags->catalog || flags->backing))
		return fail(error, CHARTFS_ERROR_INVALID,
			    "expected DIR with --catalog or --backing");
	options_default_to_here(&flags->options);

	bool premounted = mount_flags_is_premounted(flags);
	const char *problem = NULL;
	if (flags->catalog && (flags->backing || flags->exclusive))
		problem = "--catalog takes neither --backing nor --exclusive";
	else if (premounted && flags->takeover)
		problem = "a mount on /dev/fd/N cannot be taken over";
	else if (premounted && !flags->backing && !flags->catalog)
		problem = "/dev/fd/N needs --backing DIR or --catalog";
	else if (premounted && flags->option_lists)
		problem = "-o is for whoever mounts the descriptor";
	else if (flags->worker_user && !mount_flags_worker_user(flags))
		problem = "--worker-user takes a user id other than 0";
	if (problem)
		return fail(error, CHARTFS_ERROR_INVALID, "%s", problem);

	flags->mount_options.allow_other = geteuid() == 0;
	return apply_option_lists(flags, error) &&
	       log_options_parse(&flags->logging, error);
}

struct mount_flags mount_flags_parse(int argc, char **argv)
{
	struct mount_flags flags = {
		.logging = { .level = LOG_LEVEL_INFO,
			     .format = LOG_FORMAT_TEXT },
		.mount_options = mount_options_default(),
	};
	const GOptionEntry entries[] = {
		{ "foreground", 'f', 0, G_OPTION_ARG_NONE, &flags.foreground,
		  "Stay in the foreground, and log to standard error", NULL },
		{ "takeover", 0, 0, G_OPTION_ARG_NONE, &flags.takeover,
		  "If DIR is mounted, serve that mount from now on", NULL },
		{ "successor", 0, G_OPTION_FLAG_HIDDEN, G_OPTION_ARG_NONE,
		  &flags.successor, NULL, NULL },
		{ "worker-user", 0, G_OPTION_FLAG_HIDDEN, G_OPTION_ARG_STRING,
		  &flags.worker_user, NULL, NULL },
		{ "pod", 0, G_OPTION_FLAG_HIDDEN, G_OPTION_ARG_STRING,
		  &flags.pod, NULL, NULL },
		{ "exclusive", 0, 0, G_OPTION_ARG_NONE, &flags.exclusive,
		  "Cache more: nothing else touches the covered files", NULL },
		{ "backing", 0, 0, G_OPTION_ARG_FILENAME, &flags.backing,
		  "Keep the ordinary files in this directory instead", "DIR" },
		{ "catalog", 0, 0, G_OPTION_ARG_NONE, &flags.catalog,
		  "Show any chart or git revision by path, read-only", NULL },
		{ "metrics", 0, 0, G_OPTION_ARG_STRING, &flags.metrics,
		  "Serve /metrics and /healthz", "ADDR:PORT" },
		{ "options", 'o', 0, G_OPTION_ARG_STRING_ARRAY,
		  &flags.option_lists,
		  "Mount options, such as allow_other or noexec", "OPTS" },
		LOG_OPTIONS_ENTRIES(flags.logging),
		G_OPTION_ENTRY_NULL,
	};
	const struct usage usage = {
		.operands = "[DIR]",
		.summary =
			"Mount over DIR, or the current directory, so that the charts that its\n"
			"manifests declare are already there. Returns once the mount is usable.\n"
			"DIR may be /dev/fd/N, a descriptor of /dev/fuse that the caller has mounted.",
		.example = "chartfs mount ~/src/gitops",
		.entries = entries,
		.max_operands = 1,
	};

	flags.options = options_parse(&usage, argc, argv);
	flags.foreground |= flags.successor;
	flags.takeover |= flags.successor;

	g_autoptr(GError) error = NULL;
	if (!check_usage(&flags, &error)) {
		int status = usage_error("%s", error->message);
		g_clear_error(&error);
		mount_flags_clear(&flags);
		exit(status);
	}
	return flags;
}

bool mount_flags_are_bare(const struct mount_flags *flags)
{
	const struct log_options *logging = &flags->logging;

	return !flags->foreground && !flags->exclusive && !flags->catalog &&
	       !flags->backing && !flags->metrics && !flags->option_lists &&
	       !flags->options.cache_given && !flags->options.config_given &&
	       !logging->file && !logging->level_name && !logging->format_name;
}

static bool covers_in_place(const struct mount_flags *flags, const char *path)
{
	g_autofree char *backing =
		flags->backing ? realpath_resolve(flags->backing, NULL) : NULL;

	return !flags->backing || g_strcmp0(backing, path) == 0;
}

/* Compares files, since another container may have the backing elsewhere. */
static bool backing_agrees(const struct mount_flags *flags, const char *path,
			   const struct successor *successor)
{
	struct stat given, live;

	if (covers_in_place(flags, path))
		return g_environ_getenv(successor->settings, "in-place");
	return stat(flags->backing, &given) == 0 &&
	       fstat(successor->backing, &live) == 0 &&
	       given.st_dev == live.st_dev && given.st_ino == live.st_ino;
}

static bool cannot_change(const char *flag, const char *reason, GError **error)
{
	return fail(error, CHARTFS_ERROR_INVALID,
		    "%s cannot change on a live mount, and this one has %s; "
		    "leave the flag out, or unmount first",
		    flag, reason);
}

static bool inherit_mount_options(struct mount_flags *flags, char **settings,
				  GError **error)
{
	mount_options_clear(&flags->mount_options);
	flags->mount_options = mount_options_default();
	if (!mount_options_parse(&flags->mount_options,
				 g_environ_getenv(settings, "options") ?: "",
				 error))
		return false;

	g_autofree char *live =
		mount_options_format(&flags->mount_options, true);
	if (!apply_option_lists(flags, error))
		return false;

	g_autofree char *given =
		mount_options_format(&flags->mount_options, true);
	return strcmp(live, given) == 0 || cannot_change("-o", live, error);
}

static void inherit_text(char **value, bool given, char **settings,
			 const char *name)
{
	if (given)
		return;
	g_free(*value);
	*value = g_strdup(g_environ_getenv(settings, name));
}

bool mount_flags_inherit(struct mount_flags *flags, const char *path,
			 const struct successor *successor, GError **error)
{
	char **settings = successor->settings;
	bool exclusive = g_environ_getenv(settings, "exclusive");
	bool catalog = g_environ_getenv(settings, "catalog");

	if (!g_environ_getenv(settings, "cache"))
		return fail(error, CHARTFS_ERROR_CORRUPT,
			    "its supervisor named no cache");
	if (flags->exclusive && !exclusive)
		return cannot_change("--exclusive", "none", error);
	if (flags->catalog && !catalog)
		return cannot_change("--catalog", "none", error);
	if (flags->backing &&
	    (catalog || !backing_agrees(flags, path, successor)))
		return cannot_change("--backing", catalog ? "none" : "another",
				     error);
	flags->exclusive = exclusive;
	flags->catalog = catalog;

	struct options *options = &flags->options;
	struct log_options *logging = &flags->logging;
	inherit_text(&options->cache, options->cache_given, settings, "cache");
	inherit_text(&options->config, options->config_given, settings,
		     "config");
	inherit_text(&flags->metrics, flags->metrics, settings, "metrics");
	inherit_text(&flags->worker_user, flags->worker_user, settings,
		     "worker-user");
	inherit_text(&flags->pod, flags->pod, settings, "pod");
	inherit_text(&logging->file, logging->file, settings, "log-file");
	inherit_text(&logging->level_name, logging->level_name, settings,
		     "log-level");
	inherit_text(&logging->format_name, logging->format_name, settings,
		     "log-format");
	return inherit_mount_options(flags, settings, error) &&
	       log_options_parse(logging, error);
}

static void set(char ***settings, const char *name, const char *value)
{
	*settings = value ? g_environ_setenv(*settings, name, value, true)
			  : g_environ_unsetenv(*settings, name);
}

static enum watcher own_watcher(const struct mount_flags *flags)
{
	if (!flags->foreground)
		return WATCHER_NONE;
	return g_getenv("NOTIFY_SOCKET") ? WATCHER_SERVICE_MANAGER
					 : WATCHER_PARENT;
}

char **mount_flags_describe(const struct mount_flags *flags, const char *path,
			    char **inherited)
{
	char **settings = g_strdupv(inherited);
	g_autofree char *log_file = path_absolute(flags->logging.file);
	g_autofree char *options =
		mount_options_format(&flags->mount_options, true);

	set(&settings, "cache", flags->options.cache);
	set(&settings, "config", flags->options.config);
	set(&settings, "metrics", flags->metrics);
	set(&settings, "worker-user", flags->worker_user);
	set(&settings, "pod", flags->pod);
	set(&settings, "log-file", log_file);
	set(&settings, "log-level", flags->logging.level_name);
	set(&settings, "log-format", flags->logging.format_name);
	set(&settings, "options", options);
	set(&settings, "exclusive", flags->exclusive ? "yes" : NULL);
	set(&settings, "catalog", flags->catalog ? "yes" : NULL);
	if (!inherited && covers_in_place(flags, path))
		set(&settings, "in-place", "yes");
	if (!flags->successor)
		set(&settings, "watcher", watcher_names[own_watcher(flags)]);
	return settings;
}

enum watcher mount_flags_watcher(char **settings)
{
	const char *name = g_environ_getenv(settings, "watcher");

	for (enum watcher i = 0; i < G_N_ELEMENTS(watcher_names); i++)
		if (g_strcmp0(name, watcher_names[i]) == 0)
			return i;
	return WATCHER_PARENT;
}
