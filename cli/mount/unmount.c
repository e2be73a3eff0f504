/* chartfs unmount: removes a mount, whether it is idle, busy or dead. */
#include "base/error.h"
#include "base/log.h"
#include "base/mountinfo.h"
#include "cli/common/commands.h"
#include "cli/common/options.h"
#include "fs/mount/mountpoint.h"
#include "fs/mount/realpath.h"

static const struct usage usage = {
	.operands = "DIR",
	.summary = "Removes the chartfs mount on DIR, whether it is idle, busy "
		   "or dead.",
	.example = "chartfs unmount ~/src/gitops",
	.min_operands = 1,
	.max_operands = 1,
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
	g_autoptr(GError) error = NULL;
	g_autofree char *path = realpath_resolve(options.operands[0], &error);

	if (!path || !unmount(path, &error))
		return command_failed(error);
	return EXIT_SUCCESS;
}
