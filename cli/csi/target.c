#include "cli/csi/target.h"

#include "base/error.h"
#include "base/mountinfo.h"
#include "base/path.h"
#include "cli/csi/directory.h"
#include "fs/mount/mountpoint.h"

#include <errno.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* kubelet's path for a volume is pods/UID/VOLUMES/NAME/TARGET. */
#define VOLUMES "volumes/kubernetes.io~csi"
#define TARGET "mount"

#define MOUNT_POINT "tmp"
#define TMPFS_SOURCE "chartfs-volume"
#define TMPFS_FLAGS (MS_NOSUID | MS_NODEV | MS_NOEXEC)
#define TMPFS_OPTIONS "size=4k,mode=0755"

const char *target_name(const char *key)
{
	return strchr(key, '_') + 1;
}

static char *pod_uid_of(const char *key)
{
	return g_strndup(key, strcspn(key, "_"));
}

bool target_is_key(const char *text)
{
	g_autofree char *uid = pod_uid_of(text);

	return strchr(text, '_') && is_dns_label(uid) &&
	       is_dns_label(target_name(text));
}

bool target_belongs_to(const char *key, const char *pod_uid)
{
	g_autofree char *uid = pod_uid_of(key);

	return g_str_equal(uid, pod_uid);
}

static char *path_in(const char *pods, const char *key)
{
	g_autofree char *uid = pod_uid_of(key);

	return g_build_filename(pods, uid, VOLUMES, target_name(key), TARGET,
				NULL);
}

char *target_parse(const struct driver_settings *settings, const char *path,
		   GError **error)
{
	g_autofree char *pods =
		g_build_filename(settings->kubelet_dir, "pods", NULL);
	g_auto(GStrv) names = g_strsplit(path_below(pods, path) ?: "", "/", -1);
	g_autofree char *key =
		g_strv_length(names) == 5
			? g_strjoin("_", names[0], names[3], NULL)
			: NULL;
	g_autofree char *expected =
		key && target_is_key(key) ? path_in(pods, key) : NULL;

	if (g_strcmp0(expected, path) != 0)
		return fail_null(error, CHARTFS_ERROR_INVALID,
				 "the target \"%.300s\" is not %s/UID/" VOLUMES
				 "/NAME/" TARGET "; check --kubelet-dir",
				 path, pods);
	return g_steal_pointer(&key);
}

char *target_mount_point(const struct driver_settings *settings,
			 const char *key)
{
	g_autofree char *path = path_in(settings->pods_dir, key);

	return g_build_filename(path, MOUNT_POINT, NULL);
}

bool target_is_abandoned(const struct driver_settings *settings,
			 const char *key)
{
	g_autofree char *path = path_in(settings->pods_dir, key);
	g_autofree char *parent = g_path_get_dirname(path);

	return access(parent, F_OK) < 0 && errno == ENOENT;
}

static bool cover(const char *path, GError **error)
{
	g_autoptr(GPtrArray) table = mountinfo_read(error);
	if (!table)
		return false;

	const struct mount_entry *entry = mountinfo_containing(table, path);
	if (entry && g_str_equal(entry->path, path) &&
	    g_str_equal(entry->source, TMPFS_SOURCE))
		return true;
	return directory_make(path, 0755, error) &&
	       (mount(TMPFS_SOURCE, path, "tmpfs", TMPFS_FLAGS,
		      TMPFS_OPTIONS) == 0 ||
		fail_errno(error, "cannot mount a tmpfs on %s", path));
}

bool target_prepare(const struct driver_settings *settings, const char *key,
		    GError **error)
{
	g_autofree char *path = path_in(settings->pods_dir, key);
	g_autofree char *mount_point = target_mount_point(settings, key);
	struct statvfs filesystem;

	if (!cover(path, error))
		return false;
	if (statvfs(path, &filesystem) == 0 && filesystem.f_flag & ST_RDONLY)
		return true;
	return directory_make(mount_point, 0755, error) &&
	       (mount(NULL, path, NULL, MS_REMOUNT | MS_RDONLY | TMPFS_FLAGS,
		      NULL) == 0 ||
		fail_errno(error, "cannot make %s read-only", path));
}

bool target_remove(const struct driver_settings *settings, const char *key,
		   GError **error)
{
	g_autofree char *path = path_in(settings->pods_dir, key);
	g_autofree char *mount_point = target_mount_point(settings, key);

	/* This frees whoever waits for the mount, and ends its supervisor. */
	mountpoint_abort(mount_point, NULL);
	while (mountpoint_detach(mount_point, true, NULL))
		continue;
	while (mountpoint_detach(path, true, NULL))
		continue;
	return rmdir(path) == 0 || errno == ENOENT ||
	       fail_errno(error, "cannot remove %s", path);
}
