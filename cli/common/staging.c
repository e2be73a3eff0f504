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
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_ATTEMPTS 20
#define NAME_TEMPLATE SCAN_SCRATCH "XXXXXX"

/* Deletes the staging directories that killed processes left long ago. */
static void sweep(const struct staging *staging)
{
	g_autoptr(GDir) listing = g_dir_open(staging->directory, 0, NULL);
	int64_t long_ago = g_get_real_time() - STAGING_LIFETIME;
	int parent = staging->parent;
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

/* Retries, as another process's staging_close() may delete directory. */
static char *make_staging(const char *directory)
{
	for (int attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
		g_autofree char *path =
			g_build_filename(directory, NAME_TEMPLATE, NULL);
		if (g_mkdir_with_parents(directory, 0755) == 0 &&
		    g_mkdtemp_full(path, 0755))
			return g_steal_pointer(&path);
		if (errno != ENOENT)
			break;
	}
	return NULL;
}

struct staging *staging_open(const char *directory, GError **error)
{
	g_autoptr(staging_t) staging = g_new0(struct staging, 1);

	staging->directory = g_strdup(directory);
	staging->created = count_missing(directory);
	staging->path = make_staging(directory);
	staging->parent =
		staging->path ? open(directory, O_PATH | O_CLOEXEC) : -1;
	staging->fd =
		staging->parent < 0
			? -1
			: openat(staging->parent, path_name(staging->path),
				 O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	if (staging->fd < 0)
		return fail_errno_null(error, "cannot write in %s", directory);
	sweep(staging);
	return g_steal_pointer(&staging);
}

void staging_close(struct staging *staging)
{
	if (!staging)
		return;
	if (staging->path)
		dirtree_remove(staging->parent, path_name(staging->path));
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
