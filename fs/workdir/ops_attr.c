/* What is known about a file, apart from its names and its contents. */
#include "fs/workdir/ops.h"

#include "base/fd.h"
#include "fs/workdir/open_file.h"
#include "fs/workdir/replay.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

static void reply_status(fuse_req_t req, struct node *node, struct stat *st)
{
	double timeout = workdir_present(workdir_of(req), node, st);

	fuse_reply_attr(req, st, timeout);
}

static void reply_current(fuse_req_t req, struct node *node, int failure)
{
	struct workdir *workdir = workdir_of(req);
	struct stat st;

	if (!node->real && failure == ENOENT)
		projection_note_missing(workdir->projection, req, node, NULL);
	if (!node->real && failure)
		fuse_reply_err(req, failure);
	else if (!node->real)
		fuse_reply_attr(req, &node->projected->status,
				projected_file_is_shared(node->projected)
					? workdir->timeout
					: 0);
	else if (backing_stat(workdir->backing, node, &st))
		reply_status(req, node, &st);
	else
		fuse_reply_err(req, errno);
}

void op_getattr(fuse_req_t req, fuse_ino_t id,
		struct fuse_file_info *file G_GNUC_UNUSED)
{
	struct workdir *workdir = workdir_of(req);
	g_autoptr(node_t) node = workdir_node(req, id);

	if (node && node->real)
		reply_current(req, node, 0);
	else if (node)
		projection_finish_lookup(workdir->projection, req, node,
					 reply_current);
}

static struct timespec time_to_set(struct timespec wanted, int which, int given,
				   int now)
{
	if (which & now)
		return (struct timespec){ .tv_nsec = UTIME_NOW };
	return which & given ? wanted
			     : (struct timespec){ .tv_nsec = UTIME_OMIT };
}

/* In the order in which no step undoes another. open_fd may be -1. */
static bool apply(int path_fd, int open_fd, const struct stat *wanted,
		  int which)
{
	const struct fd_path path = fd_path(path_fd);
	const struct timespec times[] = {
		time_to_set(wanted->st_atim, which, FUSE_SET_ATTR_ATIME,
			    FUSE_SET_ATTR_ATIME_NOW),
		time_to_set(wanted->st_mtim, which, FUSE_SET_ATTR_MTIME,
			    FUSE_SET_ATTR_MTIME_NOW),
	};

	if ((which & (FUSE_SET_ATTR_UID | FUSE_SET_ATTR_GID)) &&
	    fchownat(path_fd, "",
		     which & FUSE_SET_ATTR_UID ? wanted->st_uid : (uid_t)-1,
		     which & FUSE_SET_ATTR_GID ? wanted->st_gid : (gid_t)-1,
		     AT_EMPTY_PATH) < 0)
		return false;
	if ((which & FUSE_SET_ATTR_SIZE) &&
	    (open_fd >= 0 ? ftruncate(open_fd, wanted->st_size)
			  : truncate(path.text, wanted->st_size)) < 0)
		return false;
	if ((which & FUSE_SET_ATTR_MODE) &&
	    chmod(path.text, wanted->st_mode) < 0)
		return false;
	return !(which & (FUSE_SET_ATTR_ATIME | FUSE_SET_ATTR_MTIME)) ||
	       utimensat(AT_FDCWD, path.text, times, 0) == 0;
}

static bool change(struct workdir *workdir, struct node *node, int open_fd,
		   struct stat *st, int which)
{
	autoborrowed borrowed = backing_borrow(workdir->backing, node);

	return borrowed.fd >= 0 && apply(borrowed.fd, open_fd, st, which) &&
	       fstat(borrowed.fd, st) == 0;
}

void op_setattr(fuse_req_t req, fuse_ino_t id, struct stat *wanted, int which,
		struct fuse_file_info *file)
{
	struct workdir *workdir = workdir_of(req);
	g_autoptr(node_t) node = workdir_real_node(req, id);
	if (!node)
		return;

	if (which & (FUSE_SET_ATTR_MODE | FUSE_SET_ATTR_UID))
		open_files_keep(workdir, node);

	bool changed =
		change(workdir, node, open_file_fd(req, file), wanted, which);
	int cause = errno;
	projection_note_change(workdir->projection);
	if (changed)
		reply_status(req, node, wanted);
	else
		fuse_reply_err(req, cause);
}

static ssize_t read_target(struct workdir *workdir, struct node *node,
			   char *buffer, size_t size)
{
	autoborrowed link = backing_borrow(workdir->backing, node);

	return link.fd < 0 ? -1 : readlinkat(link.fd, "", buffer, size);
}

void op_readlink(fuse_req_t req, fuse_ino_t id)
{
	g_autoptr(node_t) node = workdir_real_node(req, id);
	if (!node)
		return;

	char target[PATH_MAX] = "";
	if (read_target(workdir_of(req), node, target, sizeof(target) - 1) < 0)
		fuse_reply_err(req, errno);
	else
		fuse_reply_readlink(req, target);
}

void op_statfs(fuse_req_t req, fuse_ino_t id G_GNUC_UNUSED)
{
	struct statvfs st;

	if (fstatvfs(workdir_of(req)->options.backing_fd, &st) < 0)
		fuse_reply_err(req, errno);
	else
		fuse_reply_statfs(req, &st);
}

/* Reads one extended attribute, or with name NULL the list of them. */
static ssize_t read_xattr(struct workdir *workdir, struct node *node,
			  const char *name, char *buffer, size_t size)
{
	if (!node->real) {
		errno = ENODATA;
		return name ? -1 : 0;
	}

	autoborrowed borrowed = backing_borrow(workdir->backing, node);
	if (borrowed.fd < 0)
		return -1;
	if (!name)
		return listxattr(fd_path(borrowed.fd).text, buffer, size);

	/* Any other error would fail the kernel's check of permissions. */
	ssize_t length =
		getxattr(fd_path(borrowed.fd).text, name, buffer, size);
	if (length < 0 && errno == EOPNOTSUPP &&
	    g_str_has_prefix(name, "system.posix_acl_"))
		errno = ENODATA;
	return length;
}

void op_getxattr(fuse_req_t req, fuse_ino_t id, const char *name, size_t size)
{
	g_autoptr(node_t) node = workdir_node(req, id);
	if (!node)
		return;

	g_autofree char *value = g_malloc(size);
	ssize_t length = read_xattr(workdir_of(req), node, name, value, size);
	if (length < 0)
		fuse_reply_err(req, errno);
	else if (size == 0)
		fuse_reply_xattr(req, length);
	else
		fuse_reply_buf(req, value, length);
}

void op_listxattr(fuse_req_t req, fuse_ino_t id, size_t size)
{
	op_getxattr(req, id, NULL, size);
}

/* Removes the attribute if value is NULL. */
static bool write_xattr(struct workdir *workdir, struct node *node,
			const char *name, const char *value, size_t size,
			int flags)
{
	autoborrowed borrowed = backing_borrow(workdir->backing, node);
	if (borrowed.fd < 0)
		return false;

	const struct fd_path path = fd_path(borrowed.fd);
	if (replay_has_changed_xattr(path.text, name))
		return true;
	return (value ? setxattr(path.text, name, value, size, flags)
		      : removexattr(path.text, name)) == 0;
}

void op_setxattr(fuse_req_t req, fuse_ino_t id, const char *name,
		 const char *value, size_t size, int flags)
{
	g_autoptr(node_t) node = workdir_real_node(req, id);

	if (node)
		workdir_reply_change(req,
				     write_xattr(workdir_of(req), node, name,
						 value, size, flags));
}

void op_removexattr(fuse_req_t req, fuse_ino_t id, const char *name)
{
	op_setxattr(req, id, name, NULL, 0, 0);
}
