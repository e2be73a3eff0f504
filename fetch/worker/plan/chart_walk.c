#include "fetch/worker/plan/chart_walk.h"

#include "base/error.h"

#include <inttypes.h>

static bool within(const struct chart_walk *walk, uint64_t amount,
		   uint64_t limit, const char *key, GError **error)
{
	return amount <= limit || fail(error, CHARTFS_ERROR_TOO_LARGE,
				       "%s passes the limit %s (%" PRIu64 ")",
				       walk->label, key, limit);
}

bool chart_walk_add(struct chart_walk *walk, const char *name, GBytes *bytes,
		    GError **error)
{
	walk->size += g_bytes_get_size(bytes);
	g_tree_insert(walk->files, g_strdup(name), bytes);
	return within(walk, walk->size, walk->limits->unpacked_size,
		      "unpacked-size", error);
}

bool chart_walk_entry(struct chart_walk *walk, const char *path,
		      const char *name, bool is_directory, GError **error)
{
	if (helmignore_ignores(walk->rules, name, is_directory))
		return true;

	/* As in an archive, a path's depth is its number of components. */
	if (!within(walk, ++walk->count, walk->limits->file_count, "file-count",
		    error) ||
	    !within(walk, walk->depth + 1, walk->limits->path_depth,
		    "path-depth", error))
		return false;
	if (!is_directory) {
		GBytes *bytes = walk->read(walk, path, error);

		return bytes && chart_walk_add(walk, name, bytes, error);
	}

	walk->depth++;
	bool listed = walk->list(walk, path, name, error);
	walk->depth--;
	return listed;
}
