/* chartfs unmount: removes a mount, whether it is idle, busy or dead. */
#include "base/error.h"
#include "base/log.h"
#include "base/mountinfo.h"
#include "base/timing.h"
#include "cli/common/commands.h"
#include "cli/common/options.h"
#include "cli/mount/mount_choices.h"
#include "fs/handover/socket.h"
#include "fs/mount/mountpoint.h"
#include "fs/mount/realpath.h"

#include <unistd.h>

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

/* Only a dead mount that is still there tells it that callers were cut off. */
static void await_supervisor(const struct mount_entry *entry)
{
	int64_t deadline = g_get_monotonic_time() + MOUNTPOINT_TIMEOUT;

	while (!handover_socket_remove(entry->path, entry->device,
				       entry->owner) &&
	       g_get_monotonic_time() < deadline)
		g_usleep(MOUNTPOINT_POLL);
}

static bool cut_off(const struct mount_entry *entry, GError **error)
{
	const char *path = entry->path;

	if (!mountpoint_abort(path, error))
		return false;
	await_supervisor(entry);

	/* The abort or the supervisor may have removed the mount already. */
	g_autoptr(GError) failure = NULL;
	if (!mountpoint_detach(path, true, &failure) &&
	    mountpoint_device(path) != 0)
		return fail(error, failure->code, "%s", failure->message);
	return true;
}

static bool unmount(const char *path, bool force, GError **error)
{
	g_autoptr(GPtrArray) table = mountinfo_read(error);
	if (!table)
		return false;

	const struct mount_entry *entry = mountinfo_chartfs_at(table, path);
	if (!entry)
		return check_not_inside(table, path, error);

	if (mountpoint_detach(path, false, NULL)) {
		mountpoint_await_release(path);
		return true;
	}
	if (force)
		return cut_off(entry, error);
	if (!mountpoint_detach(path, true, error))
		return false;
	log_warning("%s was in use; processes that are inside keep the mount "
		    "until they leave",
		    path);
	return true;
}

int command_unmount(int argc, char **argv)
{
	gboolean force = false;
	const struct usage usage = {
		.operands = "[DIR]",
		.summary =
			"Remove the chartfs mount on DIR, or on the current directory, whether it is\n"
			"idle, busy or dead.",
		.example = "chartfs unmount ~/src/gitops",
		.entries = ONE_FLAG("force", 0, &force,
				    "Fail the calls of whoever still uses it"),
		.max_operands = 1,
		.choices = mount_choices,
	};
	g_auto(options_t) options = options_parse(&usage, argc, argv);
	options_default_to_here(&options);
	g_autoptr(GError) error = NULL;
	g_autofree char *path = realpath_resolve(options.operands[0], &error);

	/* This process must not be what keeps the mount busy. */
	int left G_GNUC_UNUSED = chdir("/");
	if (!path || !unmount(path, force, &error))
		return command_failed(error);
	return EXIT_SUCCESS;
}
