#include "fetch/client/marked_files.h"

#include "base/fd.h"
#include "base/path.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

struct marked_files *marked_files_new(uint64_t limit)
{
	struct marked_files *marked = g_new(struct marked_files, 1);

	marked->limit = limit;
	marked->seen = text_set_new();
	for (int kind = 0; kind < PLAN_KIND_COUNT; kind++) {
		marked->files[kind] = g_ptr_array_new_with_free_func(g_free);
		marked->sources[kind] = g_ptr_array_new_with_free_func(g_free);
	}
	return marked;
}

void marked_files_free(struct marked_files *marked)
{
	if (!marked)
		return;
	for (int kind = 0; kind < PLAN_KIND_COUNT; kind++) {
		g_ptr_array_unref(marked->files[kind]);
		g_ptr_array_unref(marked->sources[kind]);
	}
	g_hash_table_unref(marked->seen);
	g_free(marked);
}

/* The first bytes of a regular file, as a string; or NULL. */
static char *read_start(const char *path, uint64_t limit)
{
	struct stat st;
	if (stat(path, &st) != 0 || !S_ISREG(st.st_mode))
		return NULL;

	size_t room = MIN((uint64_t)st.st_size, limit);
	g_autofree char *bytes = g_malloc(room + 1);
	autofd int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	ssize_t size = fd < 0 ? -1 : read(fd, bytes, room);
	if (size < 0)
		return NULL;

	/* Only UTF-16, which has NUL bytes, needs decoding to be searched. */
	bytes[size] = '\0';
	return strlen(bytes) == (size_t)size ? g_steal_pointer(&bytes)
					     : text_decode(bytes, size);
}

static bool has_marker(const char *text, enum plan_kind kind)
{
	const char *const *marker = manifest_kinds[kind].markers;

	while (marker && *marker && !strstr(text, *marker))
		marker++;
	return marker && *marker;
}

/* On a mount, opening a kustomization or a Chart.yaml can start fetches. */
static bool is_candidate(const char *path)
{
	bool suits = false;

	for (int kind = 0; kind < PLAN_KIND_COUNT; kind++) {
		if (manifest_kind_matches(kind, path_name(path)))
			return false;
		suits |= manifest_kind_matches_path(kind, path);
	}
	return suits;
}

enum search {
	SEARCH_BY_NAME, /* for the kinds that the file's name suits */
	SEARCH_ANY_NAME,
	SEARCH_SOURCES,
};

/* Returns whether the file is of some kind, or is a source. */
static bool search_file(struct marked_files *marked, const char *path,
			enum search search)
{
	g_autofree char *text = read_start(path, marked->limit);
	bool found = false;

	for (int kind = 0; text && kind < PLAN_KIND_COUNT; kind++) {
		const char *source_marker = manifest_kinds[kind].source_marker;
		GPtrArray *list = NULL;

		if (search != SEARCH_ANY_NAME &&
		    !manifest_kind_matches_path(kind, path))
			continue;
		if (search != SEARCH_SOURCES && has_marker(text, kind))
			list = marked->files[kind];
		else if (has_marker(text, kind) ||
			 (source_marker && strstr(text, source_marker)))
			list = marked->sources[kind];
		if (list)
			g_ptr_array_add(list, g_strdup(path));
		found |= list != NULL;
	}
	return found;
}

static void add(struct marked_files *marked, const char *path,
		enum search search)
{
	if (is_candidate(path) &&
	    g_hash_table_add(marked->seen, g_strdup(path)))
		search_file(marked, path, search);
}

void marked_files_add(struct marked_files *marked, const char *path)
{
	add(marked, path, SEARCH_BY_NAME);
}

bool marked_files_add_named(struct marked_files *marked, const char *path)
{
	g_hash_table_add(marked->seen, g_strdup(path));
	return search_file(marked, path, SEARCH_BY_NAME) ||
	       search_file(marked, path, SEARCH_ANY_NAME);
}

/* NOLINTNEXTLINE(misc-no-recursion): PATH_MAX bounds it */
static void walk(struct marked_files *marked, const char *directory,
		 enum search search)
{
	g_autoptr(GPtrArray) paths = g_ptr_array_new_with_free_func(g_free);
	GDir *listing = g_dir_open(directory, 0, NULL);

	for (const char *name; listing && (name = g_dir_read_name(listing));)
		if (!g_str_equal(name, ".git"))
			g_ptr_array_add(
				paths, g_build_filename(directory, name, NULL));
	g_clear_pointer(&listing, g_dir_close);

	for (unsigned i = 0; i < paths->len; i++) {
		struct stat st;

		if (lstat(paths->pdata[i], &st) == 0 && S_ISDIR(st.st_mode))
			walk(marked, paths->pdata[i], search);
		else
			add(marked, paths->pdata[i], search);
	}
}

void marked_files_add_tree(struct marked_files *marked, const char *path)
{
	walk(marked, path, SEARCH_BY_NAME);
}

void marked_files_add_sources(struct marked_files *marked, const char *path)
{
	walk(marked, path, SEARCH_SOURCES);
}
