#include "fetch/worker/resolve/git_package.h"

#include "base/config.h"
#include "base/path.h"
#include "base/version.h"
#include "fetch/worker/formats/chart_archive.h"
#include "fetch/worker/formats/chart_package.h"
#include "fetch/worker/plan/chart_walk.h"
#include "fetch/worker/plan/helm.h"
#include "fetch/worker/resolve/resolve.h"

#include <string.h>

/* The longest chain of charts in git that depend on other charts in git. */
#define MAX_NESTING 8

struct package {
	const struct git_packager *packager;
	const char *directory;
	struct chart_walk walk;
};

/* Leaves *out NULL if there is no such file. */
static bool read_manifest(const struct git_packager *packager,
			  const char *directory, const char *name, GBytes **out,
			  GError **error)
{
	const struct git_file *file =
		git_files_find_file(packager->files, directory, name);
	if (!file)
		return true;

	*out = git_file_read(packager->files->repository, file,
			     packager->job->config->limits.manifest_size,
			     error);
	return *out != NULL;
}

struct chart_yaml *git_package_describe(const struct git_packager *packager,
					const char *directory, GError **error)
{
	g_autofree char *path = path_child(directory, "Chart.yaml");
	g_autoptr(GBytes) chart = NULL;
	g_autoptr(GBytes) requirements = NULL;

	if (!read_manifest(packager, directory, "Chart.yaml", &chart, error) ||
	    !read_manifest(packager, directory, "requirements.yaml",
			   &requirements, error))
		return NULL;
	if (!chart)
		return fail_null(error, CHARTFS_ERROR_NOT_FOUND,
				 "%.200s does not exist", path);
	return chart_yaml_load(directory, chart, requirements,
			       &packager->job->config->limits, error);
}

static GBytes *read_file(struct chart_walk *walk, const char *path,
			 GError **error)
{
	const struct git_files *files = walk->tree;
	const struct git_file *file = git_files_find(files, path, error);

	return file ? git_file_read(files->repository, file,
				    walk->limits->unpacked_size, error)
		    : NULL;
}

static bool list_directory(struct chart_walk *walk, const char *path,
			   const char *prefix, GError **error)
{
	const struct git_file *directory =
		git_files_find(walk->tree, path, error);

	for (unsigned i = 0; directory && i < directory->children->len; i++) {
		const struct git_file *entry = directory->children->pdata[i];
		g_autofree char *name =
			path_child(prefix, path_name(entry->path));
		const struct git_file *target =
			git_files_find(walk->tree, entry->path, error);

		if (!target || !chart_walk_entry(walk, target->path, name,
						 target->children, error))
			return false;
	}
	return directory != NULL;
}

static bool is_subchart_archive(const char *name)
{
	return g_str_has_prefix(name, "charts/") &&
	       !strchr(name + strlen("charts/"), '/') &&
	       g_str_has_suffix(name, ".tgz");
}

/* Helm keeps only the archives of dependencies that have no repository. */
static bool is_kept(const struct package *package,
		    const struct chart_yaml *chart, GBytes *archive)
{
	g_autoptr(chart_contents_t) contents =
		chart_archive_unpack(archive, package->walk.limits, NULL);

	for (unsigned i = 0; contents && i < chart->dependencies->len; i++) {
		const struct dependency *dependency =
			chart->dependencies->pdata[i];

		if (!dependency->repository &&
		    g_str_equal(dependency->name, contents->name))
			return true;
	}
	return !contents;
}

static void drop_archives(struct package *package,
			  const struct chart_yaml *chart)
{
	g_autoptr(GPtrArray) outdated = g_ptr_array_new();

	for (GTreeNode *node = g_tree_node_first(package->walk.files); node;
	     node = g_tree_node_next(node))
		if (is_subchart_archive(g_tree_node_key(node)) &&
		    !is_kept(package, chart, g_tree_node_value(node)))
			g_ptr_array_add(outdated, g_tree_node_key(node));
	for (unsigned i = 0; i < outdated->len; i++)
		g_tree_remove(package->walk.files, outdated->pdata[i]);
}

/* helm-git updates the chart in its directory, and those in the children. */
static bool is_updated_too(const struct git_packager *packager,
			   const char *path)
{
	const struct git_file *directory =
		git_files_find(packager->files, path, NULL);
	g_autofree char *parent = path_parent(directory ? directory->path : "");

	return directory == packager->top ||
	       g_str_equal(parent, packager->top->path);
}

static bool have_same_files(GBytes *a, GBytes *b, const struct limits *limits)
{
	g_autoptr(chart_contents_t) x = chart_archive_unpack(a, limits, NULL);
	g_autoptr(chart_contents_t) y = chart_archive_unpack(b, limits, NULL);
	if (!x || !y || g_tree_nnodes(x->files) != g_tree_nnodes(y->files))
		return false;

	for (GTreeNode *node = g_tree_node_first(x->files); node;
	     node = g_tree_node_next(node)) {
		GBytes *other = g_tree_lookup(y->files, g_tree_node_key(node));

		if (!other || !g_bytes_equal(other, g_tree_node_value(node)))
			return false;
	}
	return true;
}

/*
 * helm-git updates its charts in place, in the order of the directory on disk.
 * So one that another depends on is packaged either before or after its update.
 */
static bool check_same_after_update(const struct git_packager *packager,
				    const char *directory, GBytes *before,
				    GError **error)
{
	g_autoptr(GBytes) after = git_package(packager, directory, true, error);

	return after &&
	       (have_same_files(before, after,
				&packager->job->config->limits) ||
		fail(error, CHARTFS_ERROR_INVALID,
		     "helm-git may package \"%.200s\" before or after it "
		     "updates that chart's own dependencies",
		     directory));
}

static GBytes *get_local(const struct package *package,
			 const struct dependency *dependency, char **file_name,
			 GError **error)
{
	const char *path = dependency->repository + strlen(FILE_SCHEME);
	g_autofree char *directory = path_join(package->directory, path);
	if (!directory)
		return fail_null(error, CHARTFS_ERROR_INVALID,
				 "%.200s is outside the repository", path);

	g_autoptr(chart_yaml_t) chart =
		git_package_describe(package->packager, directory, error);
	if (!chart)
		return NULL;
	if (!version_satisfies(chart->version, dependency->version))
		return fail_null(error, CHARTFS_ERROR_INVALID,
				 "%.200s holds version %s, which is not %s",
				 directory, chart->version,
				 dependency->version);

	*file_name =
		g_strconcat(chart->name, "-", chart->version, ".tgz", NULL);

	g_autoptr(GBytes) archive =
		git_package(package->packager, directory, false, error);
	if (archive && chart->lists_dependencies &&
	    is_updated_too(package->packager, directory) &&
	    !check_same_after_update(package->packager, directory, archive,
				     error))
		return NULL;
	return g_steal_pointer(&archive);
}

static GBytes *get_remote(const struct package *package,
			  const struct dependency *dependency, char **file_name,
			  GError **error)
{
	struct job job = *package->packager->job;
	g_autoptr(request_t) request =
		request_new(dependency->repository, dependency->name,
			    dependency->version, SELECT_DEPENDENCY);
	request->remote = g_strdup(package->packager->request->remote);
	request->project = g_strdup(package->packager->request->project);
	request->not_before = package->packager->request->not_before;
	job.known_count = 0;
	job.unpacked = NULL;

	g_autoptr(resolution_t) resolution =
		resolve_chart(&job, request, error);
	if (!resolution)
		return NULL;
	*file_name = g_strdup(resolution->file_name);

	GBytes *archive = g_bytes_ref(resolution->archive);
	resolution_add_dependency(package->packager->resolution,
				  g_steal_pointer(&request),
				  g_steal_pointer(&resolution));
	return archive;
}

static bool add_dependency(struct package *package,
			   const struct dependency *dependency, GError **error)
{
	if (!dependency->repository)
		return true;
	if (!dependency->version)
		return fail(error, CHARTFS_ERROR_INVALID, "it has no version");

	static _Thread_local unsigned nesting;
	if (nesting >= MAX_NESTING)
		return fail(error, CHARTFS_ERROR_INVALID,
			    "the charts depend on each other in a circle");

	g_autofree char *file_name = NULL;
	nesting++;
	GBytes *archive =
		g_str_has_prefix(dependency->repository, FILE_SCHEME)
			? get_local(package, dependency, &file_name, error)
			: get_remote(package, dependency, &file_name, error);
	nesting--;
	if (!archive)
		return false;

	g_autofree char *name = path_child("charts", file_name);
	if (!chart_walk_add(&package->walk, name, archive, error))
		return false;
	return !helmignore_ignores(package->walk.rules, name, false) ||
	       fail(error, CHARTFS_ERROR_INVALID, ".helmignore hides %s", name);
}

static bool update_dependencies(struct package *package,
				struct chart_yaml *chart, GError **error)
{
	/* With "dependencies: []", Helm still deletes the archives. */
	if (!chart->lists_dependencies)
		return true;
	if (!plan_helm_resolve_names(package->packager->job, chart, NULL,
				     error))
		return false;

	drop_archives(package, chart);
	for (unsigned i = 0; i < chart->dependencies->len; i++) {
		const struct dependency *dependency =
			chart->dependencies->pdata[i];

		if (!add_dependency(package, dependency, error)) {
			g_prefix_error(error, "%s:%u: %s: ", chart->file,
				       dependency->line, dependency->name);
			return false;
		}
	}
	return true;
}

GBytes *git_package(const struct git_packager *packager, const char *directory,
		    bool update, GError **error)
{
	g_autoptr(GBytes) text = NULL;
	g_autoptr(chart_yaml_t) chart =
		git_package_describe(packager, directory, error);
	if (!chart ||
	    !read_manifest(packager, directory, ".helmignore", &text, error))
		return NULL;

	g_autoptr(helmignore_t) rules =
		helmignore_parse(directory, text, error);
	g_autofree char *label =
		g_strdup_printf("the chart in \"%.200s\"", directory);
	g_autoptr(GTree) files = chart_archive_files_new();
	struct package package = {
		packager,
		directory,
		{ list_directory, read_file, (void *)packager->files, label,
		  rules, &packager->job->config->limits, .files = files }
	};
	if (!rules || !list_directory(&package.walk, directory, "", error) ||
	    (update && !update_dependencies(&package, chart, error)))
		return NULL;
	return chart_package(directory, files, package.walk.limits, error);
}
