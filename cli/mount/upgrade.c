/* chartfs upgrade: has live mounts pass themselves to this version. */
#include "cli/mount/upgrade.h"

#include "base/error.h"
#include "base/log.h"
#include "base/mountinfo.h"
#include "cli/common/commands.h"
#include "cli/mount/mount_choices.h"
#include "cli/mount/mount_flags.h"
#include "fs/mount/realpath.h"

#include <stdio.h>
#include <unistd.h>

static const struct usage usage = {
	.operands = "[DIR...]",
	.summary =
		"Have the mount on each DIR, or else every mount, start this version and pass\n"
		"itself to it. Programs that use the mounts notice nothing.",
	.example = "chartfs upgrade",
	.max_operands = -1,
	.choices = mount_choices,
};

bool upgrade_mount(struct successor *successor, GError **error)
{
	const char *problem = NULL;

	if (!successor->same_mounts)
		problem = "its supervisor is in another container";
	else if (mount_flags_watcher(successor->settings) == WATCHER_PARENT)
		problem = "it runs in the foreground, and whatever started it "
			  "would take it for ended";
	if (!problem)
		return successor_delegate(successor, error);

	error_set(error, CHARTFS_ERROR_DENIED,
		  "%s; use \"chartfs mount --takeover\" there", problem);
	successor_leave(successor);
	return false;
}

static bool upgrade(const char *directory)
{
	g_autoptr(GError) error = NULL;
	g_autofree char *path = realpath_resolve(directory, &error);
	g_autoptr(successor_t) successor =
		path ? successor_connect(path, &error) : NULL;

	if (!successor || !upgrade_mount(successor, &error)) {
		log_error("cannot upgrade the mount on %s: %s",
			  path ?: directory, error->message);
		return false;
	}

	g_autofree char *shown = log_printable(path);
	printf("%s is now served by chartfs " PACKAGE_VERSION "\n", shown);
	return true;
}

/* The mounts that this user may upgrade, each at one of its paths. */
static char **list_mounts(GError **error)
{
	g_autoptr(GPtrArray) table = mountinfo_read(error);
	if (!table)
		return NULL;

	g_autoptr(GStrvBuilder) paths = g_strv_builder_new();
	g_autoptr(GHashTable) devices = g_hash_table_new(NULL, NULL);
	for (unsigned i = 0; i < table->len; i++) {
		const struct mount_entry *entry = table->pdata[i];
		if (mount_entry_is_chartfs(entry) &&
		    (geteuid() == 0 || geteuid() == entry->owner) &&
		    mountinfo_chartfs_at(table, entry->path) == entry &&
		    g_hash_table_add(devices, GSIZE_TO_POINTER(entry->device)))
			g_strv_builder_add(paths, entry->path);
	}
	return g_strv_builder_end(paths);
}

int command_upgrade(int argc, char **argv)
{
	g_auto(options_t) options = options_parse(&usage, argc, argv);
	if (options.cache_given || options.config_given)
		return usage_error("an upgrade keeps the cache and the config; "
				   "\"chartfs mount --takeover\" changes them");

	g_autoptr(GError) error = NULL;
	g_auto(GStrv) paths = options.operands[0] ? g_strdupv(options.operands)
						  : list_mounts(&error);
	if (!paths)
		return command_failed(error);

	bool success = true;
	for (char **path = paths; *path; path++)
		success &= upgrade(*path);
	return success ? EXIT_SUCCESS : EXIT_FAILURE;
}
