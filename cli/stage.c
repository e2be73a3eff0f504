#include "cli/stage.h"

#include "core/digest.h"
#include "core/error.h"
#include "core/fd.h"
#include "index/files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Helm passes over names in charts/ that start with a dot. */
#define STAGE_PREFIX ".chartfs-stage-"
#define ABANDONED_AFTER G_TIME_SPAN_HOUR
#define MAX_ATTEMPTS 20

static void sweep(const struct stage *stage)
{
	g_autoptr(GDir) listing = g_dir_open(stage->directory, 0, NULL);
	int64_t long_ago = g_get_real_time() - ABANDONED_AFTER;
	const char *name;

	while (listing && (name = g_dir_read_name(listing))) {
		g_autofree char *path =
			g_build_filename(stage->directory, name, NULL);
		struct stat status;
		if (!g_str_has_prefix(name, STAGE_PREFIX) ||
		    lstat(path, &status) < 0 ||
		    files_modified(&status) > long_ago)
			continue;

		/* An owner that wakes up must find nothing, rather than half.
		 */
		g_autofree char *gone =
			g_build_filename(stage->path, name, NULL);
		if (rename(path, gone) == 0)
			files_remove(gone);
	}
}

static unsigned count_missing(const char *directory)
{
	g_autofree char *path = g_strdup(directory);
	unsigned count = 0;

	for (; access(path, F_OK) < 0 && errno == ENOENT; count++) {
		char *parent = g_path_get_dirname(path);
		bool is_top = strcmp(parent, path) == 0;
		g_free(path);
		path = parent;
		if (is_top)
			break;
	}
	return count;
}

/* Another process's stage_close() may take the directory away in between. */
static char *make_stage(const char *directory)
{
	for (int attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
		g_autofree char *path = g_build_filename(
			directory, STAGE_PREFIX "XXXXXX", NULL);
		if (g_mkdir_with_parents(directory, 0755) == 0 &&
		    g_mkdtemp_full(path, 0755))
			return g_steal_pointer(&path);
		if (errno != ENOENT)
			break;
	}
	return NULL;
}

struct stage *stage_open(const char *directory, GError **error)
{
	g_autoptr(stage_t) stage = g_new0(struct stage, 1);

	stage->directory = g_strdup(directory);
	stage->created = count_missing(directory);
	stage->path = make_stage(directory);
	stage->fd = stage->path ? open(stage->path, O_PATH | O_CLOEXEC) : -1;
	if (stage->fd < 0)
		return fail_errno_null(error, "cannot write in %s", directory);
	sweep(stage);
	return g_steal_pointer(&stage);
}

void stage_close(struct stage *stage)
{
	if (!stage)
		return;
	fd_close(&stage->fd);
	if (stage->path)
		files_remove(stage->path);

	char *directory = stage->directory;
	for (unsigned i = 0; i < stage->created && rmdir(directory) == 0; i++) {
		char *parent = g_path_get_dirname(directory);
		g_free(directory);
		directory = parent;
	}
	g_free(directory);
	g_free(stage->path);
	g_free(stage);
}

bool stage_replace(const struct stage *stage, const char *name, GError **error)
{
	g_autofree char *from = g_build_filename(stage->path, name, NULL);
	g_autofree char *to = g_build_filename(stage->directory, name, NULL);

	if (chmod(from, 0644) < 0 || rename(from, to) < 0)
		return fail_errno(error, "cannot write %s", to);
	return true;
}

static bool digest_of_path(const char *path, struct digest *digest)
{
	autofd int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);

	return fd >= 0 && digest_of_fd(fd, digest);
}

static bool same_file(const char *ours, const char *theirs)
{
	struct digest our_digest;
	struct digest their_digest;

	return digest_of_path(ours, &our_digest) &&
	       digest_of_path(theirs, &their_digest) &&
	       digest_equal(&our_digest, &their_digest);
}

/* The number of entries, or -1 if path is no directory that can be read. */
static int count_entries(const char *path)
{
	g_autoptr(GDir) listing = g_dir_open(path, 0, NULL);
	int count = 0;

	while (listing && g_dir_read_name(listing))
		count++;
	return listing ? count : -1;
}

static bool same_tree(const char *ours, const char *theirs)
{
	struct stat our_status;
	struct stat their_status;
	if (lstat(ours, &our_status) < 0 || stat(theirs, &their_status) < 0)
		return false;
	if (S_ISREG(our_status.st_mode))
		return S_ISREG(their_status.st_mode) &&
		       our_status.st_size == their_status.st_size &&
		       same_file(ours, theirs);

	g_autoptr(GDir) listing = g_dir_open(ours, 0, NULL);
	int count = 0;
	for (const char *name; listing && (name = g_dir_read_name(listing));
	     count++) {
		g_autofree char *our_child = g_build_filename(ours, name, NULL);
		g_autofree char *their_child =
			g_build_filename(theirs, name, NULL);
		if (!same_tree(our_child, their_child))
			return false;
	}
	return listing && count == count_entries(theirs);
}

static bool publish_tree(const char *from, const char *to, GError **error)
{
	if (renameat2(AT_FDCWD, from, AT_FDCWD, to, RENAME_NOREPLACE) == 0)
		return true;

	/* NFS lacks the flag; but a tree can replace only an empty directory.
	 */
	if ((errno == EINVAL || errno == ENOSYS) && rename(from, to) == 0)
		return true;
	if (errno != EEXIST && errno != ENOTEMPTY)
		return fail_errno(error, "cannot create %s", to);
	if (!same_tree(from, to))
		return fail(error, CHARTFS_ERROR_INVALID,
			    "%s exists, and is not this chart", to);
	return true;
}

bool stage_publish_trees(const struct stage *stage, GError **error)
{
	g_autoptr(GDir) listing = g_dir_open(stage->path, 0, error);
	const char *name;

	while (listing && (name = g_dir_read_name(listing))) {
		g_autofree char *from =
			g_build_filename(stage->path, name, NULL);
		g_autofree char *to =
			g_build_filename(stage->directory, name, NULL);
		if (count_entries(from) != 0 && !publish_tree(from, to, error))
			return false;
	}
	return listing != NULL;
}
