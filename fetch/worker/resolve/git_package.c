#include "fetch/worker/resolve/git_package.h"

#include "base/config.h"
#include "base/git_ref.h"
#include "base/path.h"
#include "base/version.h"
#include "fetch/worker/formats/chart_archive.h"
#include "fetch/worker/formats/helmignore.h"
#include "fetch/worker/plan/helm.h"
#include "fetch/worker/resolve/resolve.h"

#include <inttypes.h>
#include <string.h>

#define FILE_SCHEME "file://"

/* Charts in git that depend on charts in git, and so on. */
#define MAX_NESTING 8

struct package {
	const struct git_packager *packager;
	const struct limits *limits;
	const char *directory;
	struct helmignore *rules;
	GTree *files;
	uint64_t count;
	uint64_t size;
};

/* Leaves *out NULL if there is no such file. */
static bool read_manifest(const struct git_packager *packager, const char *path,
			  GBytes **out, GError **error)
{
	const struct git_file *file =
		git_files_find(packager->files, path, NULL);
	if (!file || file->children)
		return true;

	*out = git_file_read(packager->files->repository, file,
			     packager->job->config->limits.manifest_size,
			     error);
	return *out != NULL;
}

struct chart_yaml *git_package_describe(const struct git_packager *packager,
					const char *directory, GError **error)
{
	const struct limits *limits = &packager->job->config->limits;
	g_autofree char *name = path_child(directory, "Chart.yaml");
	g_autofree char *other = path_child(directory, "requirements.yaml");
	g_autoptr(GBytes) bytes = NULL;
	g_autoptr(GBytes) requirements = NULL;

	if (!read_manifest(packager, name, &bytes, error) ||
	    !read_manifest(packager, other, &requirements, error))
		return NULL;
	if (!bytes)
		return fail_null(error, CHARTFS_ERROR_NOT_FOUND,
				 "%.200s does not exist", name);

	g_autoptr(chart_yaml_t) chart =
		chart_yaml_parse(name, bytes, limits, error);
	if (!chart ||
	    (requirements &&
	     !chart_yaml_add_requirements(chart, other, requirements, limits,
					  error)) ||
	    !chart_yaml_check(chart, error))
		return NULL;
	return g_steal_pointer(&chart);
}

static bool past_limit(const struct package *package, const char *key,
		       uint64_t limit, GError **error)
{
	return fail(error, CHARTFS_ERROR_TOO_LARGE,
		    "the chart in \"%.200s\" passes the limit %s (%" PRIu64 ")",
		    package->directory, key, limit);
}

/* Takes bytes. */
static bool add_bytes(struct package *package, const char *name, GBytes *bytes,
		      GError **error)
{
	package->size += g_bytes_get_size(bytes);
	g_tree_insert(package->files, g_strdup(name), bytes);
	return package->size <= package->limits->unpacked_size ||
	       past_limit(package, "unpacked-size",
			  package->limits->unpacked_size, error);
}

static bool gather(struct package *package, const struct git_file *file,
		   const char *name, uint64_t depth, GError **error)
{
	const struct git_files *files = package->packager->files;
	const struct limits *limits = package->limits;

	if (*name && helmignore_ignores(package->rules, name, file->children))
		return true;
	if (++package->count > limits->file_count)
		return past_limit(package, "file-count", limits->file_count,
				  error);
	if (depth > limits->path_depth)
		return past_limit(package, "path-depth", limits->path_depth,
				  error);
	if (!file->children) {
		GBytes *bytes = git_file_read(files->repository, file,
					      limits->unpacked_size, error);

		return bytes && add_bytes(package, name, bytes, error);
	}

	for (unsigned i = 0; i < file->children->len; i++) {
		const struct git_file *entry = file->children->pdata[i];
		g_autofree char *base = g_path_get_basename(entry->path);
		g_autofree char *inner = path_child(name, base);
		const struct git_file *child =
			git_files_find(files, entry->path, error);

		if (!child || !gather(package, child, inner, depth + 1, error))
			return false;
	}
	return true;
}

static bool is_subchart_archive(const char *name)
{
	return g_str_has_prefix(name, "charts/") &&
	       !strchr(name + strlen("charts/"), '/') &&
	       g_str_has_suffix(name, ".tgz");
}

/* Helm deletes every archive but those it has no repository for. */
static bool is_kept(const struct package *package,
		    const struct chart_yaml *chart, GBytes *archive)
{
	g_autoptr(chart_contents_t) contents =
		chart_unpack(archive, package->limits, NULL);

	for (unsigned i = 0; contents && i < chart->dependencies->len; i++) {
		const struct dependency *next = chart->dependencies->pdata[i];

		if (!next->repository &&
		    g_str_equal(next->name, contents->name))
			return true;
	}
	return !contents;
}

static void drop_archives(struct package *package,
			  const struct chart_yaml *chart)
{
	g_autoptr(GPtrArray) outdated = g_ptr_array_new();

	for (GTreeNode *node = g_tree_node_first(package->files); node;
	     node = g_tree_node_next(node))
		if (is_subchart_archive(g_tree_node_key(node)) &&
		    !is_kept(package, chart, g_tree_node_value(node)))
			g_ptr_array_add(outdated, g_tree_node_key(node));
	for (unsigned i = 0; i < outdated->len; i++)
		g_tree_remove(package->files, outdated->pdata[i]);
}

static GBytes *get_local(const struct package *package,
			 const struct dependency *wanted, char **file_name,
			 GError **error)
{
	const char *path = wanted->repository + strlen(FILE_SCHEME);
	g_autofree char *directory = path_join(package->directory, path);
	if (!directory)
		return fail_null(error, CHARTFS_ERROR_INVALID,
				 "%.200s is outside the repository", path);

	g_autoptr(chart_yaml_t) chart =
		git_package_describe(package->packager, directory, error);
	if (!chart)
		return NULL;
	if (!version_satisfies(chart->version, wanted->version))
		return fail_null(error, CHARTFS_ERROR_INVALID,
				 "%.200s holds version %s, which is not %s",
				 directory, chart->version, wanted->version);

	*file_name =
		g_strconcat(chart->name, "-", chart->version, ".tgz", NULL);
	return git_package(package->packager, directory, false, error);
}

static GBytes *get_remote(const struct package *package,
			  const struct dependency *wanted, char **file_name,
			  GError **error)
{
	static _Thread_local unsigned nesting;
	if (nesting >= MAX_NESTING)
		return fail_null(error, CHARTFS_ERROR_INVALID,
				 "the charts depend on each other in a circle");

	struct job job = *package->packager->job;
	g_autoptr(request_t) request =
		request_new(wanted->repository, wanted->name, wanted->version,
			    SELECT_DEPENDENCY);
	request->remote = g_strdup(package->packager->request->remote);
	job.known_count = 0;

	nesting++;
	g_autoptr(resolution_t) resolution =
		resolve_chart(&job, request, error);
	nesting--;
	if (!resolution)
		return NULL;
	*file_name = g_strdup(resolution->file_name);
	return g_bytes_ref(resolution->archive);
}

static bool add_dependency(struct package *package,
			   const struct dependency *wanted, GError **error)
{
	if (!wanted->repository)
		return true;
	if (!wanted->version)
		return fail(error, CHARTFS_ERROR_INVALID, "it has no version");

	g_autofree char *file_name = NULL;
	GBytes *archive =
		g_str_has_prefix(wanted->repository, FILE_SCHEME)
			? get_local(package, wanted, &file_name, error)
			: get_remote(package, wanted, &file_name, error);
	if (!archive)
		return false;

	g_autofree char *name = path_child("charts", file_name);
	if (!add_bytes(package, name, archive, error))
		return false;
	return !helmignore_ignores(package->rules, name, false) ||
	       fail(error, CHARTFS_ERROR_INVALID, ".helmignore hides %s", name);
}

static bool update_dependencies(struct package *package,
				struct chart_yaml *chart, GError **error)
{
	if (chart->dependencies->len == 0)
		return true;
	if (!plan_helm_resolve_names(package->packager->job, chart, NULL,
				     error))
		return false;

	drop_archives(package, chart);
	for (unsigned i = 0; i < chart->dependencies->len; i++) {
		const struct dependency *next = chart->dependencies->pdata[i];

		if (!add_dependency(package, next, error)) {
			g_prefix_error(error, "%s:%u: %s: ", chart->file,
				       next->line, next->name);
			return false;
		}
	}
	return true;
}

GBytes *git_package(const struct git_packager *packager, const char *directory,
		    bool update, GError **error)
{
	g_autofree char *path = path_child(directory, ".helmignore");
	g_autoptr(GBytes) text = NULL;
	g_autoptr(chart_yaml_t) chart =
		git_package_describe(packager, directory, error);
	if (!chart || !read_manifest(packager, path, &text, error))
		return NULL;

	g_autoptr(helmignore_t) rules = helmignore_parse(path, text, error);
	const struct git_file *top =
		rules ? git_files_find(packager->files, directory, error)
		      : NULL;
	g_autoptr(GTree) files = chart_files_new();
	struct package package = { packager, &packager->job->config->limits,
				   directory, rules, .files = files };
	if (!top || !gather(&package, top, "", 0, error) ||
	    (update && !update_dependencies(&package, chart, error)))
		return NULL;
	return chart_pack(chart->name, files, error);
}
