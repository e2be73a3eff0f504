#include "fetch/worker/plan/local_chart.h"

#include "base/error.h"
#include "base/manifest_names.h"
#include "base/path.h"
#include "base/text.h"
#include "fetch/worker/formats/chart_archive.h"

#include <inttypes.h>
#include <string.h>

struct manifest {
	char *path;
	GBytes *bytes; /* borrowed; NULL if Helm would not read it */
};

static void manifest_clear(struct manifest *manifest)
{
	g_free(manifest->path);
}

typedef struct manifest manifest_t;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(manifest_t, manifest_clear)

/* .helmignore can hide even a lock file from Helm. */
static bool find(const struct local_chart *local, const char *name,
		 struct manifest *out, GError **error)
{
	out->path = path_child(local->directory, name);

	const struct file_result *result =
		snapshot_ask(local->snapshot, ASK_MANIFEST, out->path);
	if (result->type == FILE_MISSING ||
	    (local->rules && helmignore_ignores(local->rules, name, false)))
		return true;
	out->bytes = result->bytes;
	return file_result_expect(result, FILE_REGULAR, out->path, error);
}

static bool read_rules(struct local_chart *local, GError **error)
{
	g_auto(manifest_t) file = { 0 };

	if (find(local, ".helmignore", &file, error))
		local->rules = helmignore_parse(file.path, file.bytes, error);
	return local->rules != NULL;
}

static bool read_chart(struct local_chart *local, GError **error)
{
	g_auto(manifest_t) file = { 0 };
	g_auto(manifest_t) requirements = { 0 };

	if (!find(local, "Chart.yaml", &file, error) ||
	    !find(local, "requirements.yaml", &requirements, error))
		return false;
	if (!file.bytes)
		return fail(error, CHARTFS_ERROR_INVALID,
			    "%s does not exist, or .helmignore hides it",
			    file.path);

	local->chart =
		chart_yaml_parse(file.path, file.bytes, local->limits, error);
	return local->chart &&
	       (!requirements.bytes ||
		chart_yaml_add_requirements(local->chart, requirements.path,
					    requirements.bytes, local->limits,
					    error)) &&
	       chart_yaml_check(local->chart, error);
}

/* Replaces any lock that was read before. */
static bool read_lock(struct local_chart *local, const char *name,
		      GError **error)
{
	g_auto(manifest_t) file = { 0 };

	if (!find(local, name, &file, error))
		return false;
	if (!file.bytes)
		return true;

	chart_lock_free(local->lock);
	local->lock =
		chart_lock_parse(file.path, file.bytes, local->limits, error);
	if (!local->lock)
		return false;
	if (!local->lock->dependencies)
		g_clear_pointer(&local->lock, chart_lock_free);
	g_free(local->lock_file);
	local->lock_file = g_steal_pointer(&file.path);
	return true;
}

struct local_chart *local_chart_open(struct snapshot *snapshot,
				     const char *directory,
				     const struct limits *limits,
				     GError **error)
{
	g_autoptr(local_chart_t) local = g_new0(struct local_chart, 1);

	local->snapshot = snapshot;
	local->limits = limits;
	local->directory = g_strdup(directory);

	/* All in one round, though the first missing one ends it. */
	for (const char *const *name = helm_manifest_names; *name; name++) {
		g_autofree char *path = path_child(directory, *name);

		snapshot_ask(snapshot, ASK_MANIFEST, path);
	}
	if (!read_rules(local, error) || !read_chart(local, error) ||
	    !read_lock(local, "Chart.lock", error) ||
	    !read_lock(local, "requirements.lock", error))
		return NULL;
	return g_steal_pointer(&local);
}

void local_chart_free(struct local_chart *local)
{
	if (!local)
		return;
	g_free(local->directory);
	helmignore_free(local->rules);
	chart_yaml_free(local->chart);
	chart_lock_free(local->lock);
	g_free(local->lock_file);
	g_free(local);
}

struct gathering {
	const struct local_chart *local;
	GTree *files;
	uint64_t count; /* of files and directories */
	uint64_t size;
};

static bool past_limit(const struct gathering *gathering, const char *key,
		       uint64_t limit, GError **error)
{
	return fail(error, CHARTFS_ERROR_TOO_LARGE,
		    "%s passes the limit %s (%" PRIu64 ")",
		    gathering->local->directory, key, limit);
}

static bool gather_file(struct gathering *gathering, const char *path,
			const char *name, GError **error)
{
	const struct local_chart *local = gathering->local;
	const struct file_result *result =
		snapshot_ask(local->snapshot, ASK_CONTENT, path);
	if (result->type == FILE_MISSING && !snapshot_is_whole(local->snapshot))
		return true;
	if (!file_result_expect(result, FILE_REGULAR, path, error))
		return false;

	size_t size;
	const char *data = g_bytes_get_data(result->bytes, &size);
	size_t mark = text_bom_size(data, size);

	gathering->size += size;
	if (gathering->size > local->limits->unpacked_size)
		return past_limit(gathering, "unpacked-size",
				  local->limits->unpacked_size, error);
	g_tree_insert(gathering->files, g_strdup(name),
		      g_bytes_new_from_bytes(result->bytes, mark, size - mark));
	return true;
}

static bool gather(struct gathering *gathering, const char *directory,
		   const char *prefix, uint64_t depth, GError **error);

/* NOLINTBEGIN(misc-no-recursion): path-depth bounds it */
static bool gather_entry(struct gathering *gathering, const char *path,
			 const char *name, enum file_type type, uint64_t depth,
			 GError **error)
{
	const struct local_chart *local = gathering->local;

	if (type == FILE_LINK) {
		type = snapshot_ask(local->snapshot, ASK_TYPE, path)->type;
		if (type == FILE_MISSING && !snapshot_is_whole(local->snapshot))
			return true;
	}
	if (helmignore_ignores(local->rules, name, type == FILE_DIRECTORY))
		return true;
	if (++gathering->count > local->limits->file_count)
		return past_limit(gathering, "file-count",
				  local->limits->file_count, error);
	if (type == FILE_DIRECTORY)
		return gather(gathering, path, name, depth + 1, error);
	return gather_file(gathering, path, name, error);
}

static bool gather(struct gathering *gathering, const char *directory,
		   const char *prefix, uint64_t depth, GError **error)
{
	const struct local_chart *local = gathering->local;
	if (depth >= local->limits->path_depth)
		return past_limit(gathering, "path-depth",
				  local->limits->path_depth, error);

	const struct file_result *result =
		snapshot_ask(local->snapshot, ASK_ENTRIES, directory);
	if (result->type == FILE_MISSING && !snapshot_is_whole(local->snapshot))
		return true;
	if (!file_result_expect(result, FILE_DIRECTORY, directory, error))
		return false;

	for (const char *entry = NULL;
	     (entry = file_result_next_entry(result, entry));) {
		g_autofree char *path = path_child(result->path, entry + 1);
		g_autofree char *name = path_child(prefix, entry + 1);

		if (!gather_entry(gathering, path, name, *entry, depth, error))
			return false;
	}
	return true;
}
/* NOLINTEND(misc-no-recursion) */

GTree *local_chart_files(const struct local_chart *local, GError **error)
{
	g_autoptr(GTree) files = chart_files_new();
	struct gathering gathering = { local, .files = files };

	if (!gather(&gathering, local->directory, "", 0, error))
		return NULL;
	return g_steal_pointer(&files);
}
