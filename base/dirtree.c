#include "base/dirtree.h"

#include "base/fd.h"

#include <dirent.h>
#include <errno.h>
#include <unistd.h>

G_DEFINE_AUTOPTR_CLEANUP_FUNC(DIR, closedir)

/* O_NOFOLLOW refuses a link that has just taken the directory's place. */
static DIR *open_directory(int parent, const char *name)
{
	int fd = openat(parent, name,
			O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	DIR *directory = fd < 0 ? NULL : fdopendir(fd);

	if (!directory)
		fd_close(&fd);
	return directory;
}

bool dirtree_walk(int parent, const char *name, dirtree_visitor *visit,
		  void *data)
{
	struct stat status;
	if (fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) != 0)
		return errno == ENOENT;

	g_autoptr(DIR) directory =
		S_ISDIR(status.st_mode) ? open_directory(parent, name) : NULL;
	const struct dirent *entry;
	while (directory && (entry = readdir(directory)))
		if (!g_str_equal(entry->d_name, ".") &&
		    !g_str_equal(entry->d_name, "..") &&
		    !dirtree_walk(dirfd(directory), entry->d_name, visit, data))
			return false;
	return visit(parent, name, &status, data);
}

static bool add_size(int parent G_GNUC_UNUSED, const char *name G_GNUC_UNUSED,
		     const struct stat *status, void *data)
{
	uint64_t *size = data;

	if (S_ISREG(status->st_mode))
		*size += status->st_size;
	return true;
}

uint64_t dirtree_size(const char *path)
{
	uint64_t size = 0;

	dirtree_walk(AT_FDCWD, path, add_size, &size);
	return size;
}

static bool remove_one(int parent, const char *name, const struct stat *status,
		       void *data G_GNUC_UNUSED)
{
	int flags = S_ISDIR(status->st_mode) ? AT_REMOVEDIR : 0;

	return unlinkat(parent, name, flags) == 0 || errno == ENOENT;
}

bool dirtree_remove(int parent, const char *name)
{
	return dirtree_walk(parent, name, remove_one, NULL);
}

int64_t dirtree_modified(const struct stat *status)
{
	return status->st_mtim.tv_sec * G_USEC_PER_SEC +
	       status->st_mtim.tv_nsec / 1000;
}

void dirtree_set_modified(const char *path, int64_t time)
{
	const struct timespec times[] = {
		{ .tv_nsec = UTIME_OMIT },
		{ time / G_USEC_PER_SEC, time % G_USEC_PER_SEC * 1000 },
	};

	utimensat(AT_FDCWD, path, times, AT_SYMLINK_NOFOLLOW);
}

int64_t dirtree_modified_at(const char *path)
{
	struct stat status;

	return lstat(path, &status) == 0 ? dirtree_modified(&status) : 0;
}

struct dated_path {
	const char *path;
	int64_t time;
};

static int compare_times(const void *a, const void *b)
{
	const struct dated_path *x = a, *y = b;

	return (x->time > y->time) - (x->time < y->time);
}

void dirtree_keep_newest(const char *directory, unsigned limit)
{
	g_autoptr(GDir) listing = g_dir_open(directory, 0, NULL);
	g_autoptr(GPtrArray) paths = g_ptr_array_new_with_free_func(g_free);

	for (const char *name; listing && (name = g_dir_read_name(listing));)
		g_ptr_array_add(paths, g_build_filename(directory, name, NULL));
	if (paths->len <= limit)
		return;

	g_autofree struct dated_path *dated =
		g_new(struct dated_path, paths->len);
	for (unsigned i = 0; i < paths->len; i++)
		dated[i] = (struct dated_path){
			paths->pdata[i], dirtree_modified_at(paths->pdata[i])
		};
	qsort(dated, paths->len, sizeof(*dated), compare_times);
	for (unsigned i = 0; i < paths->len - limit * 3 / 4; i++)
		unlink(dated[i].path);
}
