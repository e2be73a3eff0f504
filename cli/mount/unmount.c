/* chartfs unmount: removes a mount, whether it is idle, busy or dead. */
#include "base/error.h"
#include "base/log.h"
#include "base/mountinfo.h"
#include "base/path.h"
#include "cli/common/commands.h"
#include "cli/common/options.h"
#include "fs/mount/mountpoint.h"
#include "fs/mount/realpath.h"

#include <unistd.h>

/* Offers a mount by a relative path if that is what has been typed. */
static char **list_mounts(const struct options *options G_GNUC_UNUSED,
			  const char *typed)
{
	g_autoptr(GPtrArray) table = mountinfo_read(NULL);
	g_autoptr(GStrvBuilder) paths = g_strv_builder_new();
	g_autofree char *here = realpath_resolve(".", NULL);

	for (unsigned i = 0; table && i < table->len; i++) {
		const struct mount_entry *entry = table->pdata[i];
		const char *relative = here && *typed && *typed != '/'
					       ? path_below(here, entry->path)
					       : NULL;

		if (mount_entry_is_chartfs(entry))
			g_strv_builder_add(paths, relative ?: entry->path);
	}
	return g_strv_builder_end(paths);
}

static const struct usage usage = {
	.operands = "[DIR]",
	.summary =
		"Remove the chartfs mount on DIR, or on the current directory, whether it is\n"
		"idle, busy or dead.",
	.example = "chartfs unmount ~/src/gitops",
	.max_operands = 1,
	.choices = list_mounts,
};

static bool check_not_inside(const GPtrArray *table, const char *path,
			     GError **error)
{
	const struct mount_entry *entry = mountinfo_containing(table, path);

	if (entry && mount_entry_is_chartfs(entry))
		return fail(error, CHARTFS_ERROR_INVALID,
			    "%s is inside a mount; unmount %s", path,
			    entry->path);
	log_warning("chartfs is not mounted on %s", path);
	return true;
}

static bool unmount(const char *path, GError **error)
{
	g_autoptr(GPtrArray) table = mountinfo_read(error);
	if (!table)
		return false;
	if (!mountinfo_chartfs_at(table, path))
		return check_not_inside(table, path, error);

	if (mountpoint_detach(path, false, NULL)) {
		mountpoint_await_release(path);
		return true;
	}
	if (!mountpoint_detach(path, true, error))
		return false;
	log_warning("%s was in use; processes that are inside keep the mount "
		    "until they leave",
		    path);
	return true;
}

int command_unmount(int argc, char **argv)
{
	g_auto(options_t) options = options_parse(&usage, argc, argv);
	options_default_to_here(&options);
	g_autoptr(GError) error = NULL;
	g_autofree char *path = realpath_resolve(options.operands[0], &error);

	/* This process must not be what keeps the mount busy. */
	int left G_GNUC_UNUSED = chdir("/");
	if (!path || !unmount(path, &error))
		return command_failed(error);
	return EXIT_SUCCESS;
}
