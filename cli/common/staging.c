#include "cli/common/staging.h"

#include "base/dirtree.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "base/timing.h"
#include "fetch/client/scan.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#define MAX_ATTEMPTS 20
#define NAME_TEMPLATE SCAN_SCRATCH "XXXXXX"
#define DEFAULT_ACL "system.posix_acl_default"

/* Deletes the staging directories that killed processes left long ago. */
static void sweep(const struct staging *staging, const char *directory)
{
	g_autoptr(GDir) listing = g_dir_open(directory, 0, NULL);
	int64_t long_ago = g_get_real_time() - STAGING_LIFETIME;
	autofd int parent = open(directory, O_PATH | O_CLOEXEC);
	struct stat status;

	/* The rename keeps an owner that wakes up from finding half a tree. */
	for (const char *name; listing && (name = g_dir_read_name(listing));)
		if (g_str_has_prefix(name, SCAN_SCRATCH) &&
		    strlen(name) == strlen(NAME_TEMPLATE) &&
		    fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
		    S_ISDIR(status.st_mode) &&
		    dirtree_modified(&status) <= long_ago &&
		    renameat(parent, name, staging->fd, name) == 0)
			dirtree_remove(staging->fd, name);
}

/* How many of the last components of directory do not exist yet. */
static unsigned count_missing(const char *directory)
{
	g_autofree char *parent = g_path_get_dirname(directory);

	if (access(directory, F_OK) == 0 || errno != ENOENT ||
	    g_str_equal(parent, directory))
		return 0;
	return 1 + count_missing(parent);
}

/* Whether rename() can move a file from one directory to the other. */
static bool can_rename(const char *from, const char *to)
{
	g_autofree char *source = g_build_filename(from, NAME_TEMPLATE, NULL);
	g_autofree char *target = g_build_filename(to, NAME_TEMPLATE, NULL);
	struct stat here;
	struct stat there;

	/* Linux compares the two mounts before it looks for the file. */
	return stat(from, &here) == 0 && stat(to, &there) == 0 &&
	       here.st_dev == there.st_dev && rename(source, target) < 0 &&
	       errno == ENOENT;
}

/* The outermost git work tree that holds a real path, or NULL. */
static char *find_work_tree(const char *path)
{
	g_autofree char *parent = g_path_get_dirname(path);
	g_autofree char *git = g_build_filename(path, ".git", NULL);
	char *outer = g_str_equal(parent, path) ? NULL : find_work_tree(parent);

	return outer || access(git, F_OK) < 0 ? outer : g_strdup(path);
}

/* Where to stage for directory, out of its work tree's way; the best first. */
static char **list_places(const char *directory)
{
	g_autoptr(GStrvBuilder) places = g_strv_builder_new();
	g_autofree char *real = realpath(directory, NULL);
	g_autofree char *temp = realpath(g_get_tmp_dir(), NULL);
	g_autofree char *tree = real ? find_work_tree(real) : NULL;

	if (temp && !(tree && path_contains(tree, temp)))
		g_strv_builder_add(places, temp);
	if (tree) {
		g_autofree char *parent = g_path_get_dirname(tree);
		g_autofree char *git = g_build_filename(tree, ".git", NULL);

		g_strv_builder_add_many(places, parent, git, NULL);
	}
	return g_strv_builder_end(places);
}

/* Gives new files in path the group and the ACL that directory would. */
static void copy_defaults(const char *directory, const char *path)
{
	g_autofree char *acl = g_malloc(XATTR_SIZE_MAX);
	ssize_t size = getxattr(directory, DEFAULT_ACL, acl, XATTR_SIZE_MAX);
	struct stat status;

	if (size > 0)
		setxattr(path, DEFAULT_ACL, acl, size, 0);
	else
		removexattr(path, DEFAULT_ACL);

	bool inherits = stat(directory, &status) == 0 &&
			(status.st_mode & S_ISGID) &&
			chown(path, -1, status.st_gid) == 0;
	chmod(path, inherits ? S_ISGID | 0700 : 0700);
}

static char *make_outside(const char *directory)
{
	g_auto(GStrv) places = list_places(directory);

	for (char **place = places; *place; place++) {
		g_autofree char *path =
			g_build_filename(*place, NAME_TEMPLATE, NULL);

		if (can_rename(*place, directory) && g_mkdtemp(path)) {
			copy_defaults(directory, path);
			return g_steal_pointer(&path);
		}
	}
	return NULL;
}

/* Retries, as another process's staging_close() may delete directory. */
static char *make_staging(const char *directory, bool outside)
{
	for (int attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
		g_autofree char *path =
			g_build_filename(directory, NAME_TEMPLATE, NULL);
		bool exists = g_mkdir_with_parents(directory, 0755) == 0;
		char *elsewhere =
			exists && outside ? make_outside(directory) : NULL;

		if (elsewhere)
			return elsewhere;
		if (exists && g_mkdtemp_full(path, 0755))
			return g_steal_pointer(&path);
		if (errno != ENOENT)
			break;
	}
	return NULL;
}

static struct staging *open_staging(const char *directory, bool outside,
				    GError **error)
{
	g_autoptr(staging_t) staging = g_new0(struct staging, 1);

	staging->directory = g_strdup(directory);
	staging->created = count_missing(directory);
	staging->path = make_staging(directory, outside);
	staging->parent =
		staging->path ? open(directory, O_PATH | O_CLOEXEC) : -1;
	staging->fd =
		staging->parent < 0
			? -1
			: open(staging->path,
			       O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	if (staging->fd < 0)
		return fail_errno_null(error, "cannot write in %s", directory);

	g_autofree char *place = g_path_get_dirname(staging->path);
	sweep(staging, directory);
	if (!g_str_equal(place, directory))
		sweep(staging, place);
	return g_steal_pointer(&staging);
}

struct staging *staging_open(const char *directory, GError **error)
{
	return open_staging(directory, false, error);
}

struct staging *staging_open_outside(const char *directory, GError **error)
{
	return open_staging(directory, true, error);
}

void staging_close(struct staging *staging)
{
	if (!staging)
		return;
	if (staging->path)
		dirtree_remove(AT_FDCWD, staging->path);
	fd_close(&staging->fd);
	fd_close(&staging->parent);

	char *directory = staging->directory;
	for (unsigned i = 0; i < staging->created && rmdir(directory) == 0;
	     i++) {
		char *parent = g_path_get_dirname(directory);
		g_free(directory);
		directory = parent;
	}
	g_free(directory);
	g_free(staging->path);
	g_free(staging);
}

bool staging_replace(const struct staging *staging, const char *name,
		     GError **error)
{
	return (fchmodat(staging->fd, name, 0644, 0) == 0 &&
		renameat(staging->fd, name, staging->parent, name) == 0) ||
	       fail_errno(error, "cannot write %s/%s", staging->directory,
			  name);
}

bool staging_write(const struct staging *staging, const char *name,
		   const char *text, GError **error)
{
	autofd int fd = openat(staging->fd, name,
			       O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);

	if (fd < 0 || !fd_write_all(fd, text, strlen(text)))
		return fail_errno(error, "cannot write %s", name);
	return staging_replace(staging, name, error);
}

bool staging_copy(const struct staging *staging, const char *name, int from,
		  GError **error)
{
	autofd int fd = openat(staging->fd, name,
			       O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
	off_t offset = 0;
	ssize_t sent = fd < 0 ? -1 : 1;

	while (sent > 0)
		sent = sendfile(fd, from, &offset, INT_MAX);
	if (sent < 0)
		return fail_errno(error, "cannot write %s", name);
	return staging_replace(staging, name, error);
}

static bool directory_digest(const char *path, struct digest *digest)
{
	g_autoptr(GDir) listing = g_dir_open(path, 0, NULL);
	g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);
	g_autoptr(GString) summary = g_string_new("directory/");

	for (const char *name; listing && (name = g_dir_read_name(listing));)
		g_ptr_array_add(names, g_strdup(name));
	g_ptr_array_sort(names, text_compare_elements);
	for (unsigned i = 0; i < names->len; i++) {
		const char *name = names->pdata[i];
		g_autofree char *child = g_build_filename(path, name, NULL);

		if (!staging_digest(child, digest))
			return false;
		g_string_append_printf(summary, "%s%s/",
				       digest_hex(digest).text, name);
	}
	*digest = digest_of(summary->str, summary->len);
	return listing != NULL;
}

bool staging_digest(const char *path, struct digest *digest)
{
	struct stat status;
	if (lstat(path, &status) < 0)
		return false;

	/* A blind mount takes for Helm whoever opens a directory as a file. */
	if (S_ISDIR(status.st_mode))
		return directory_digest(path, digest);

	autofd int fd = S_ISREG(status.st_mode)
				? open(path, O_RDONLY | O_NONBLOCK |
						     O_NOFOLLOW | O_CLOEXEC)
				: -1;
	return fd >= 0 && digest_of_fd(fd, digest);
}

static bool same_tree(const char *ours, const char *theirs)
{
	struct digest our_digest;
	struct digest their_digest;

	return staging_digest(ours, &our_digest) &&
	       staging_digest(theirs, &their_digest) &&
	       digest_equal(&our_digest, &their_digest);
}

bool staging_publish(const struct staging *staging, const char *name,
		     GError **error)
{
	g_autofree char *from = g_build_filename(staging->path, name, NULL);
	g_autofree char *to = g_build_filename(staging->directory, name, NULL);

	if (renameat2(AT_FDCWD, from, AT_FDCWD, to, RENAME_NOREPLACE) == 0)
		return true;

	/* NFS lacks the flag, but rename() replaces only an empty tree. */
	if ((errno == EINVAL || errno == ENOSYS) && rename(from, to) == 0)
		return true;
	if (errno != EEXIST && errno != ENOTEMPTY)
		return fail_errno(error, "cannot create %s", to);
	if (!same_tree(from, to))
		return fail(error, CHARTFS_ERROR_INVALID,
			    "%s exists, and is not this chart", to);
	return true;
}
