#include "cli/render/chart.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Beyond these, what .helmignore hides could cost more than helm does. */
#define MAX_BYTES (32 << 20)
#define MAX_FILES 5000
#define MAX_DEPTH 64

#define OPEN_FLAGS (O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC)
#define GENERATED "\ngenerated: \""

G_DEFINE_AUTOPTR_CLEANUP_FUNC(DIR, closedir)

struct reader {
	struct render_chart *chart;
	size_t bytes;
};

static GBytes *read_at(int directory, const char *name, int flags, size_t limit)
{
	autofd int fd = openat(directory, name, OPEN_FLAGS | flags);

	return fd < 0 ? NULL : fd_read_all(fd, limit);
}

GBytes *render_read_file(const char *path, GError **error)
{
	struct stat status;

	if (stat(path, &status) != 0)
		return errno == ENOENT || errno == ENOTDIR
			       ? fail_null(error, CHARTFS_ERROR_NOT_FOUND,
					   "%s does not exist", path)
			       : fail_errno_null(error, "cannot read %s", path);
	if (!S_ISREG(status.st_mode))
		return fail_null(error, CHARTFS_ERROR_INVALID,
				 "%s is not a regular file", path);
	return read_at(AT_FDCWD, path, 0, MAX_BYTES)
		       ?: fail_errno_null(error, "cannot read %s", path);
}

static void file_free(void *data)
{
	struct render_file *file = data;

	g_free(file->path);
	g_bytes_unref(file->content);
	g_free(file);
}

/* Helm's order. Returns NULL with errno set. */
static GPtrArray *list_sorted(DIR *directory)
{
	g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);

	for (;;) {
		errno = 0;
		const struct dirent *entry = readdir(directory);
		if (!entry)
			break;
		if (path_is_name(entry->d_name))
			g_ptr_array_add(names, g_strdup(entry->d_name));
	}
	if (errno != 0)
		return NULL;
	g_ptr_array_sort(names, text_compare_elements);
	return g_steal_pointer(&names);
}

static bool read_directory(struct reader *reader, int parent, const char *name,
			   const char *path, unsigned depth, GError **error);

static bool read_entry(struct reader *reader, int parent, const char *name,
		       struct render_file *file, unsigned depth, GError **error)
{
	struct stat status;

	if (g_str_equal(name, ".git"))
		return fail(error, CHARTFS_ERROR_INVALID,
			    "the chart is the top of a git work tree");
	if (fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) != 0)
		return fail_errno(error, "cannot read %s", file->path);
	if (S_ISDIR(status.st_mode))
		return read_directory(reader, parent, name, file->path,
				      depth + 1, error);

	/* Helm follows a link, and prints its absolute path. */
	if (!S_ISREG(status.st_mode))
		return fail(error, CHARTFS_ERROR_INVALID,
			    "%s is a link, or a special file", file->path);

	file->content =
		read_at(parent, name, O_NOFOLLOW, MAX_BYTES - reader->bytes);
	if (!file->content)
		return fail_errno(error, "cannot read %s", file->path);
	reader->bytes += g_bytes_get_size(file->content);
	return true;
}

static bool read_directory(struct reader *reader, int parent, const char *name,
			   const char *path, unsigned depth, GError **error)
{
	GPtrArray *files = reader->chart->files;
	autofd int fd = openat(parent, name, OPEN_FLAGS);
	g_autoptr(DIR) directory = fd < 0 ? NULL : fdopendir(fd);
	if (directory)
		fd = -1;

	g_autoptr(GPtrArray) names = directory ? list_sorted(directory) : NULL;
	if (!names)
		return fail_errno(error, "cannot list %s/", *path ? path : ".");
	if (depth > MAX_DEPTH || files->len + names->len > MAX_FILES)
		return fail(error, CHARTFS_ERROR_TOO_LARGE,
			    "the chart has too many files");

	for (unsigned i = 0; i < names->len; i++) {
		struct render_file *file = g_new0(struct render_file, 1);

		file->path = path_child(path, names->pdata[i]);
		g_ptr_array_add(files, file);
		if (!read_entry(reader, dirfd(directory), names->pdata[i], file,
				depth, error))
			return false;
	}
	return true;
}

/* A mount shows charts/ only to a caller that starts as Helm's loader does. */
static void look_for_helmignore(const char *directory)
{
	g_autofree char *path = path_child(directory, ".helmignore");

	g_bytes_unref(render_read_file(path, NULL));
}

/*
 * How much of a Chart.lock precedes the time on its last line, or else its
 * size. No template can see that time, and each "helm dependency build" of a
 * chart that lacks a lock writes another.
 */
static size_t size_before_time(const char *lock, size_t size)
{
	const char *line = g_strrstr(lock, GENERATED);
	if (!line || strlen(lock) != size || !g_str_has_suffix(line, "\"\n"))
		return size;

	const char *start = line + strlen(GENERATED);
	g_autofree char *text = g_strndup(start, strcspn(start, "\""));
	if (strcmp(start + strlen(text), "\"\n") != 0 ||
	    !g_pattern_match_simple("\?\?\?\?-\?\?-\?\?T\?\?:\?\?:\?\?*", text))
		return size;

	g_autoptr(GDateTime) time = g_date_time_new_from_iso8601(text, NULL);
	return time ? (size_t)(start - lock) : size;
}

static void compute_key(struct render_chart *chart)
{
	render_key_add_bytes(&chart->key, "archive", chart->archive);
	for (unsigned i = 0; i < chart->files->len; i++) {
		const struct render_file *file = chart->files->pdata[i];
		size_t size = 0;
		const char *data =
			file->content ? g_bytes_get_data(file->content, &size)
				      : NULL;
		size_t timeless = data && g_str_equal(file->path, "Chart.lock")
					  ? size_before_time(data, size)
					  : size;

		render_key_add_text(&chart->key, "path", file->path);
		if (timeless < size)
			render_key_add(&chart->key, "lock", data, timeless);
		else
			render_key_add_bytes(&chart->key, "content",
					     file->content);
	}
}

struct render_chart *render_chart_read(const char *argument, GError **error)
{
	/* Like Go, this starts from $PWD, and applies ".." as text. */
	g_autofree char *path = g_canonicalize_filename(argument, NULL);
	struct stat status;
	if (access(argument, F_OK) != 0 || stat(path, &status) != 0)
		return fail_null(error, CHARTFS_ERROR_NOT_FOUND,
				 "the chart is not on disk");

	g_autoptr(render_chart_t) chart = g_new0(struct render_chart, 1);
	chart->files = g_ptr_array_new_with_free_func(file_free);
	if (S_ISDIR(status.st_mode)) {
		look_for_helmignore(path);
		if (!read_directory(&(struct reader){ .chart = chart },
				    AT_FDCWD, path, "", 0, error))
			return NULL;
	} else {
		chart->archive = render_read_file(path, error);
		if (!chart->archive)
			return NULL;
	}
	compute_key(chart);
	return g_steal_pointer(&chart);
}

void render_chart_free(struct render_chart *chart)
{
	g_bytes_unref(chart->archive);
	g_ptr_array_unref(chart->files);
	g_free(chart);
}

static bool write_file(int directory, const struct render_file *file)
{
	if (!file->content)
		return mkdirat(directory, file->path, 0700) == 0;

	autofd int fd = openat(directory, file->path,
			       O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	return fd >= 0 &&
	       fd_write_all(fd, g_bytes_get_data(file->content, NULL),
			    g_bytes_get_size(file->content));
}

bool render_chart_write(const struct render_chart *chart, int directory,
			GError **error)
{
	for (unsigned i = 0; i < chart->files->len; i++)
		if (!write_file(directory, chart->files->pdata[i]))
			return fail_errno(error, "cannot copy the chart");
	return true;
}
