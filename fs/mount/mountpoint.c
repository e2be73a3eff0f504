#include "fs/mount/mountpoint.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/mountinfo.h"
#include "base/timing.h"
#include "fs/fuse/device.h"
#include "fs/mount/fusermount.h"
#include "fs/mount/health.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

/* MOVE_MOUNT_BENEATH, which is newer than the headers that we build with. */
#define MOUNT_BENEATH 0x200

static int open_directory(const char *path)
{
	return open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

static void wait_while(bool (*condition)(int fd), int fd)
{
	int64_t deadline = g_get_monotonic_time() + MOUNTPOINT_TIMEOUT;

	while (fd >= 0 && condition(fd) && g_get_monotonic_time() < deadline)
		g_usleep(MOUNTPOINT_POLL);
}

static bool cannot_lock(int fd)
{
	return flock(fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK;
}

int mountpoint_lock(const char *path)
{
	/* The directory itself changes identity when it is covered. */
	g_autofree char *parent = g_path_get_dirname(path);
	int fd = open_directory(parent);

	wait_while(cannot_lock, fd);
	return fd;
}

bool mountpoint_clear(const char *path, char **occupant, GError **error)
{
	for (;;) {
		g_autoptr(GPtrArray) table = mountinfo_read(error);
		if (!table)
			return false;
		const struct mount_entry *entry =
			mountinfo_chartfs_at(table, path);
		if (!entry)
			return true;

		/* One that is slow, or somebody else's, is not ours to end. */
		g_autoptr(health_t) health = health_new(path);
		g_autoptr(GError) verdict = NULL;
		if (health_check(health, &verdict)) {
			*occupant = g_strdup(entry->source);
			return true;
		}
		if (error_is(verdict, CHARTFS_ERROR_NOT_FOUND))
			continue;
		if (!error_is(verdict, CHARTFS_ERROR_UNAVAILABLE))
			return fail(error, verdict->code,
				    "%s, and is already mounted; "
				    "\"chartfs unmount\" removes that mount",
				    verdict->message);

		if (!mountpoint_detach(path, true, error))
			return false;
		log_warning("removed a dead mount from %s", path);
	}
}

int mountpoint_open(const char *path, GError **error)
{
	int fd = open_directory(path);

	if (fd < 0 && errno == ENOENT) {
		if (g_mkdir_with_parents(path, 0755) < 0) {
			error_set_errno(error, "cannot create %s", path);
			return -1;
		}
		fd = open_directory(path);
	}
	if (fd < 0)
		error_set_errno(error, "cannot open %s", path);
	return fd;
}

static int attach_by_helper(const char *path, const char *source,
			    const struct mount_options *options, GError **error)
{
	g_autofree char *list = mount_options_for_helper(options);
	g_autofree char *named =
		g_strdup_printf("%s,subtype=chartfs,fsname=%s", list, source);
	g_autoptr(GError) reason = NULL;

	int connection = fusermount_attach(path, named, &reason);
	if (connection < 0)
		error_set(error, reason->code,
			  "no permission to mount %s (%s); in a container, "
			  "mounting takes CAP_SYS_ADMIN",
			  path, reason->message);
	return connection;
}

int mountpoint_attach(const char *path, const char *source,
		      const struct mount_options *options, GError **error)
{
	if (strcmp(path, "/") == 0) {
		error_set(error, CHARTFS_ERROR_INVALID,
			  "the root directory cannot be covered");
		return -1;
	}

	autofd int connection = device_open(error);
	if (connection < 0)
		return -1;

	g_autofree char *list = mount_options_for_kernel(options);
	g_autofree char *data =
		g_strdup_printf("fd=%d,rootmode=%o,user_id=%u,group_id=%u,%s",
				connection, S_IFDIR, getuid(), getgid(), list);
	if (mount(source, path, "fuse.chartfs", options->flags, data) == 0)
		return g_steal_fd(&connection);
	if (errno == EPERM || errno == EACCES)
		return attach_by_helper(path, source, options, error);

	error_set_errno(error, "cannot mount %s", path);
	return -1;
}

static bool place(int tree, const char *path, unsigned flags, GError **error)
{
	return move_mount(tree, "", AT_FDCWD, path,
			  MOVE_MOUNT_F_EMPTY_PATH | flags) == 0 ||
	       fail_errno(error, "cannot mount %s", path);
}

int mountpoint_replace(const char *path, const char *source,
		       const struct mount_options *options, GError **error)
{
	/* A mount cannot be taken from under another, but one can be put there.
	 */
	autofd int connection = mountpoint_attach(path, source, options, error);
	if (connection < 0)
		return -1;

	autofd int tree =
		open_tree(AT_FDCWD, path, OPEN_TREE_CLONE | O_CLOEXEC);
	if (!mountpoint_detach(path, true, error))
		return -1;

	bool beneath = tree >= 0 && place(tree, path, MOUNT_BENEATH, NULL);
	if (!mountpoint_detach(path, true, error))
		return -1;
	log_warning("removed a dead mount from %s", path);
	if (tree < 0)
		return mountpoint_attach(path, source, options, error);
	return beneath || place(tree, path, 0, error) ? g_steal_fd(&connection)
						      : -1;
}

bool mountpoint_is_dead(const char *path)
{
	g_autoptr(health_t) health = health_new(path);
	g_autoptr(GError) verdict = NULL;

	return mountpoint_device(path) != 0 &&
	       !health_check(health, &verdict) &&
	       error_is(verdict, CHARTFS_ERROR_UNAVAILABLE);
}

dev_t mountpoint_device(const char *path)
{
	g_autoptr(GPtrArray) table = mountinfo_read(NULL);
	const struct mount_entry *entry =
		table ? mountinfo_chartfs_at(table, path) : NULL;

	return entry ? entry->device : 0;
}

bool mountpoint_detach(const char *path, bool lazy, GError **error)
{
	if (umount2(path, UMOUNT_NOFOLLOW | (lazy ? MNT_DETACH : 0)) == 0)
		return true;
	if (errno != EPERM && errno != EACCES)
		return fail_errno(error, "cannot unmount %s", path);
	if (fusermount_detach(path, lazy, error))
		return true;

	g_prefix_error(error, "cannot unmount %s: ", path);
	return false;
}

void mountpoint_mark(int fd)
{
	/* This obstructs nobody, as a directory cannot be locked to write. */
	struct flock mark = { .l_type = F_RDLCK };

	fcntl(fd, F_OFD_SETLK, &mark);
}

static bool is_marked(int fd)
{
	struct flock probe = { .l_type = F_WRLCK };

	return fcntl(fd, F_OFD_GETLK, &probe) == 0 && probe.l_type != F_UNLCK;
}

void mountpoint_await_release(const char *path)
{
	autofd int fd = open_directory(path);

	wait_while(is_marked, fd);
}
