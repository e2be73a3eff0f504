#include "fs/mount/namespace.h"

#include "base/error.h"
#include "base/fd.h"
#include "fs/mount/socketpair.h"

#include <fcntl.h>
#include <sched.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

static bool write_setting(const char *path, const char *text, GError **error)
{
	autofd int fd = open(path, O_WRONLY | O_CLOEXEC);

	return (fd >= 0 && fd_write_all(fd, text, strlen(text))) ||
	       fail_errno(error, "cannot write %s", path);
}

static bool enter_as_user(GError **error)
{
	g_autofree char *users =
		g_strdup_printf("%u %u 1", geteuid(), geteuid());
	g_autofree char *groups =
		g_strdup_printf("%u %u 1", getegid(), getegid());

	if (unshare(CLONE_NEWUSER | CLONE_NEWNS) < 0)
		return fail_errno(error, "cannot create a user namespace");
	return write_setting("/proc/self/uid_map", users, error) &&
	       write_setting("/proc/self/setgroups", "deny", error) &&
	       write_setting("/proc/self/gid_map", groups, error);
}

bool namespace_enter(GError **error)
{
	/* In a user namespace, root would lose access to others' files. */
	if (unshare(CLONE_NEWNS) < 0 && !enter_as_user(error))
		return false;
	return mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) == 0 ||
	       fail_errno(error, "cannot keep mounts private");
}

int namespace_open(const char *kind)
{
	g_autofree char *path = g_strconcat("/proc/self/ns/", kind, NULL);

	return open(path, O_RDONLY | O_CLOEXEC);
}

bool namespace_is_ours(int fd, const char *kind)
{
	autofd int own = namespace_open(kind);
	struct stat ours, theirs;

	return fstat(own, &ours) == 0 && fstat(fd, &theirs) == 0 &&
	       ours.st_dev == theirs.st_dev && ours.st_ino == theirs.st_ino;
}

static bool send_one(int socket, const char *kind, GError **error)
{
	autofd int fd = namespace_open(kind);

	return (fd >= 0 && socketpair_send_fd(socket, fd)) ||
	       fail_errno(error, "cannot pass on the %s namespace", kind);
}

bool namespace_send(int socket, GError **error)
{
	return send_one(socket, "user", error) &&
	       send_one(socket, "mnt", error);
}

bool namespace_receive(int socket, struct namespaces *out)
{
	out->user = socketpair_receive_fd(socket);
	out->mount = socketpair_receive_fd(socket);
	return out->user >= 0 && out->mount >= 0;
}

bool namespace_join(const struct namespaces *target, GError **error)
{
	if (setns(target->mount, CLONE_NEWNS) == 0)
		return true;
	return (setns(target->user, CLONE_NEWUSER) == 0 &&
		setns(target->mount, CLONE_NEWNS) == 0) ||
	       fail_errno(error, "cannot enter the command's namespace");
}
