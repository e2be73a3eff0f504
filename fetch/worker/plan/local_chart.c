#include "fetch/worker/plan/local_chart.h"

#include "base/error.h"
#include "base/path.h"
#include "base/text.h"
#include "fetch/protocol/manifest_kind.h"
#include "fetch/worker/formats/chart_archive.h"
#include "fetch/worker/plan/chart_walk.h"

/*
 * Borrows a file's bytes. Leaves *bytes NULL if the file is missing or
 * .helmignore hides it, as that can even for a lock file.
 */
static bool read_manifest(const struct local_chart *local, const char *name,
			  GBytes **bytes, GError **error)
{
	g_autofree char *path = path_child(local->directory, name);
	const struct file_result *result =
		snapshot_ask(local->snapshot, ASK_MANIFEST, path);

	if (result->type == FILE_MISSING ||
	    (local->rules && helmignore_ignores(local->rules, name, false)))
		return true;
	*bytes = result->bytes;
	return file_result_expect(result, FILE_REGULAR, path, error);
}

static bool read_chart(struct local_chart *local, GError **error)
{
	g_autofree char *path = path_child(local->directory, "Chart.yaml");
	GBytes *rules = NULL, *chart = NULL, *requirements = NULL;

	if (read_manifest(local, ".helmignore", &rules, error))
		local->rules = helmignore_parse(local->directory, rules, error);
	if (!local->rules ||
	    !read_manifest(local, "Chart.yaml", &chart, error) ||
	    !read_manifest(local, "requirements.yaml", &requirements, error))
		return false;
	if (!chart)
		return fail(error, CHARTFS_ERROR_INVALID,
			    "%s does not exist, or .helmignore hides it", path);

	local->chart = chart_yaml_load(local->directory, chart, requirements,
				       local->limits, error);
	return local->chart != NULL;
}

/* Replaces any lock that was read before. */
static bool read_lock(struct local_chart *local, const char *name,
		      GError **error)
{
	GBytes *bytes = NULL;

	if (!read_manifest(local, name, &bytes, error))
		return false;
	if (!bytes)
		return true;

	g_free(local->lock_file);
	local->lock_file = path_child(local->directory, name);
	chart_lock_free(local->lock);
	local->lock =
		chart_lock_parse(local->lock_file, bytes, local->limits, error);
	if (!local->lock)
		return false;
	if (!local->lock->dependencies)
		g_clear_pointer(&local->lock, chart_lock_free);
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

	/* Asking for all of the files at once saves round trips. */
	for (const char *const *name = manifest_kinds[PLAN_HELM].files; *name;
	     name++) {
		g_autofree char *path = path_child(directory, *name);

		snapshot_ask(snapshot, ASK_MANIFEST, path);
	}
	if (!read_chart(local, error) ||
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

bool local_chart_hides(struct snapshot *snapshot, const char *directory,
		       const char *subdirectory)
{
	g_autofree char *file = path_child(directory, ".helmignore");
	const struct file_result *result =
		snapshot_ask(snapshot, ASK_MANIFEST, file);
	g_autoptr(helmignore_t) rules =
		result->type == FILE_REGULAR
			? helmignore_parse(directory, result->bytes, NULL)
			: NULL;
	g_autofree char *path = g_strdup(subdirectory);

	for (; rules && *path; *(strrchr(path, '/') ?: path) = '\0')
		if (helmignore_ignores(rules, path, true))
			return true;
	return false;
}

/* Whether the parent may have yet to answer. The walk goes on, to ask more. */
static bool is_pending(const struct snapshot *snapshot, enum file_type type)
{
	return type == FILE_MISSING && !snapshot_is_complete(snapshot);
}

/* Helm's loader drops a byte order mark. */
static GBytes *read_file(struct chart_walk *walk, const char *path,
			 GError **error)
{
	const struct file_result *result =
		snapshot_ask(walk->tree, ASK_CONTENT, path);
	if (is_pending(walk->tree, result->type))
		return g_bytes_new(NULL, 0);
	if (!file_result_expect(result, FILE_REGULAR, path, error))
		return NULL;

	size_t size;
	const char *data = g_bytes_get_data(result->bytes, &size);
	size_t mark = text_bom_size(data, size);
	return g_bytes_new_from_bytes(result->bytes, mark, size - mark);
}

static bool list_directory(struct chart_walk *walk, const char *directory,
			   const char *prefix, GError **error)
{
	const struct file_result *result =
		snapshot_ask(walk->tree, ASK_ENTRIES, directory);
	if (!is_pending(walk->tree, result->type) &&
	    !file_result_expect(result, FILE_DIRECTORY, directory, error))
		return false;

	for (const char *entry = NULL;
	     (entry = file_result_next_entry(result, entry));) {
		g_autofree char *path = path_child(result->path, entry + 1);
		g_autofree char *name = path_child(prefix, entry + 1);
		enum file_type type = (enum file_type)entry[0];

		if (type == FILE_LINK)
			type = snapshot_ask(walk->tree, ASK_TYPE, path)->type;
		if (!is_pending(walk->tree, type) &&
		    !chart_walk_entry(walk, path, name, type == FILE_DIRECTORY,
				      error))
			return false;
	}
	return true;
}

GTree *local_chart_files(const struct local_chart *local, GError **error)
{
	g_autoptr(GTree) files = chart_archive_files_new();
	struct chart_walk walk = { list_directory,  read_file,
				   local->snapshot, local->directory,
				   local->rules,    local->limits,
				   .files = files };

	if (!list_directory(&walk, local->directory, "", error))
		return NULL;
	return g_steal_pointer(&files);
}
