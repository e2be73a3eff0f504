#include "fetch/worker/resolve/git_package.h"

#include "base/config.h"
#include "base/path.h"
#include "base/version.h"
#include "fetch/worker/formats/chart_archive.h"
#include "fetch/worker/formats/chart_package.h"
#include "fetch/worker/plan/chart_walk.h"
#include "fetch/worker/plan/helm.h"
#include "fetch/worker/plan/vendored.h"
#include "fetch/worker/resolve/locked.h"
#include "fetch/worker/resolve/resolve.h"

#include <fnmatch.h>
#include <string.h>

/* The longest chain of charts in git that depend on other charts in git. */
#define MAX_NESTING 8

struct package {
	const struct git_packager *packager;
	const struct git_file *directory;
	struct chart_yaml *chart;
	struct chart_walk walk;
};

/* Leaves *out NULL if there is no such file. */
static bool read_manifest(const struct git_packager *packager,
			  const struct git_file *directory, const char *name,
			  GBytes **out, GError **error)
{
	const struct git_file *file = git_files_find_file(directory, name);
	uint64_t limit = packager->job->config->limits.manifest_size;

	return !file || (*out = git_file_read(file, limit, error));
}

struct chart_yaml *git_package_describe(const struct git_packager *packager,
					const struct git_file *directory,
					GError **error)
{
	g_autofree char *path = path_child(directory->path, "Chart.yaml");
	g_autoptr(GBytes) chart = NULL;
	g_autoptr(GBytes) requirements = NULL;

	if (!read_manifest(packager, directory, "Chart.yaml", &chart, error) ||
	    !read_manifest(packager, directory, "requirements.yaml",
			   &requirements, error))
		return NULL;
	if (!chart)
		return fail_null(error, CHARTFS_ERROR_NOT_FOUND,
				 "%.200s does not exist", path);
	return chart_yaml_load(directory->path, chart, requirements,
			       &packager->job->config->limits, error);
}

static GBytes *read_file(struct chart_walk *walk, const char *path,
			 GError **error)
{
	const struct git_file *file = git_files_find(walk->tree, path, error);

	return file ? git_file_read(file, walk->limits->unpacked_size, error)
		    : NULL;
}

static bool list_directory(struct chart_walk *walk, const char *path,
			   const char *prefix, GError **error)
{
	const struct git_file *directory =
		git_files_find(walk->tree, path, error);
	if (!directory)
		return false;

	for (GTreeNode *node = g_tree_node_first(directory->children); node;
	     node = g_tree_node_next(node)) {
		const char *entry = g_tree_node_key(node);
		g_autofree char *name = path_child(prefix, entry);
		const struct git_file *file =
			git_files_find(directory, entry, error);

		if (!file || !chart_walk_entry(walk, file->path, name,
					       file->children, error))
			return false;
	}
	return true;
}

/* Helm keeps only the archives of dependencies that have no repository. */
static bool is_outdated(const struct package *package, const char *name,
			GBytes *archive)
{
	if (!g_str_has_suffix(name, ".tgz") ||
	    fnmatch("charts/*", name, FNM_PATHNAME) != 0)
		return false;

	const GPtrArray *all = package->chart->dependencies;
	g_autoptr(chart_contents_t) contents =
		chart_archive_unpack(archive, package->walk.limits, NULL);
	for (unsigned i = 0; contents && i < all->len; i++) {
		const struct dependency *dependency = all->pdata[i];

		if (!dependency->repository &&
		    g_str_equal(dependency->name, contents->name))
			return false;
	}
	return contents != NULL;
}

static void drop_archives(struct package *package)
{
	g_autoptr(GPtrArray) outdated = g_ptr_array_new();

	for (GTreeNode *node = g_tree_node_first(package->walk.files); node;
	     node = g_tree_node_next(node))
		if (is_outdated(package, g_tree_node_key(node),
				g_tree_node_value(node)))
			g_ptr_array_add(outdated, g_tree_node_key(node));
	for (unsigned i = 0; i < outdated->len; i++)
		g_tree_remove(package->walk.files, outdated->pdata[i]);
}

/*
 * helm-git updates the chart in its directory and those in the children. It
 * does so in place, in the order of the directory on disk. So one that another
 * depends on is packaged either before or after its update.
 */
static bool check_same_after_update(const struct git_packager *packager,
				    const struct git_file *dir, GBytes *archive,
				    GError **error)
{
	if (dir != packager->top && dir->parent != packager->top)
		return true;

	const struct limits *limits = &packager->job->config->limits;
	g_autoptr(GBytes) updated = git_package(packager, dir, true, error);
	g_autoptr(chart_contents_t) after =
		updated ? chart_archive_unpack(updated, limits, error) : NULL;
	return after &&
	       (vendored_is_same(archive, after, limits) ||
		fail(error, CHARTFS_ERROR_INVALID,
		     "helm-git may package \"%.200s\" before or after it "
		     "updates that chart's own dependencies",
		     dir->path));
}

/* Takes archive. */
static bool add_archive(struct package *package, const char *file_name,
			GBytes *archive, GError **error)
{
	g_autofree char *name = path_child("charts", file_name);

	return chart_walk_add(&package->walk, name, archive, error) &&
	       (!helmignore_ignores(package->walk.rules, name, false) ||
		fail(error, CHARTFS_ERROR_INVALID, ".helmignore hides %s",
		     name));
}

static bool add_local(struct package *package,
		      const struct dependency *dependency, GError **error)
{
	const struct git_packager *packager = package->packager;
	const char *written = dependency->repository + strlen(FILE_SCHEME);
	g_autofree char *path = path_join(package->directory->path, written);
	if (!path)
		return fail(error, CHARTFS_ERROR_INVALID,
			    "%.200s is outside the repository", written);

	const struct git_file *dir =
		git_files_find(packager->root, path, error);
	g_autoptr(chart_yaml_t) chart =
		dir ? git_package_describe(packager, dir, error) : NULL;
	if (!chart)
		return false;
	if (!version_satisfies(chart->version, dependency->version))
		return fail(error, CHARTFS_ERROR_INVALID,
			    "%.200s holds version %s, which is not %s", path,
			    chart->version, dependency->version);

	g_autofree char *name =
		g_strconcat(chart->name, "-", chart->version, ".tgz", NULL);
	g_autoptr(GBytes) archive = git_package(packager, dir, false, error);
	return archive &&
	       (!chart->lists_dependencies ||
		check_same_after_update(packager, dir, archive, error)) &&
	       add_archive(package, name, g_steal_pointer(&archive), error);
}

static bool add_remote(struct package *package,
		       const struct dependency *dependency, GError **error)
{
	const struct request *whole = package->packager->request;
	struct job job = *package->packager->job;
	g_autoptr(request_t) request =
		request_new(dependency->repository, dependency->name,
			    dependency->version, SELECT_DEPENDENCY);
	g_autoptr(lock_entry_t) locked =
		locked_find_part(whole, request, error);
	if (whole->lock.entry && !locked)
		return false;

	request->remote = g_strdup(whole->remote);
	request->project = g_strdup(whole->project);
	request->not_before = whole->not_before;
	request->lock.entry = locked ? lock_entry_format(locked) : NULL;
	request->lock.wants_entry = whole->lock.wants_entry;
	job.known_count = 0;
	job.unpacked = NULL;

	struct resolution *found = resolve_chart(&job, request, error);
	if (!found)
		return false;

	bool added = add_archive(package, found->file_name,
				 g_bytes_ref(found->archive), error);
	resolution_add_dependency(package->packager->resolution,
				  g_steal_pointer(&request), found);
	return added;
}

static bool add_dependency(struct package *package,
			   const struct dependency *dependency, GError **error)
{
	static _Thread_local unsigned nesting;
	if (!dependency->version)
		return fail(error, CHARTFS_ERROR_INVALID, "it has no version");
	if (nesting >= MAX_NESTING)
		return fail(error, CHARTFS_ERROR_INVALID,
			    "the charts depend on each other in a circle");

	nesting++;
	bool added = g_str_has_prefix(dependency->repository, FILE_SCHEME)
			     ? add_local(package, dependency, error)
			     : add_remote(package, dependency, error);
	nesting--;
	return added;
}

static bool update_dependencies(struct package *package, GError **error)
{
	struct chart_yaml *chart = package->chart;

	/* With "dependencies: []", Helm still deletes the archives. */
	if (!chart->lists_dependencies)
		return true;
	if (!plan_helm_resolve_names(package->packager->job, chart, NULL,
				     error))
		return false;

	drop_archives(package);
	for (unsigned i = 0; i < chart->dependencies->len; i++) {
		const struct dependency *dependency =
			chart->dependencies->pdata[i];

		if (dependency->repository &&
		    !add_dependency(package, dependency, error)) {
			g_prefix_error(error, "%s:%u: %s: ", chart->file,
				       dependency->line, dependency->name);
			return false;
		}
	}
	return true;
}

GBytes *git_package(const struct git_packager *packager,
		    const struct git_file *directory, bool update,
		    GError **error)
{
	g_autoptr(GBytes) text = NULL;
	g_autoptr(chart_yaml_t) chart =
		git_package_describe(packager, directory, error);
	if (!chart ||
	    !read_manifest(packager, directory, ".helmignore", &text, error))
		return NULL;

	const char *path = directory->path;
	const struct limits *limits = &packager->job->config->limits;
	g_autoptr(helmignore_t) rules = helmignore_parse(path, text, error);
	g_autofree char *label =
		g_strdup_printf("the chart in \"%.200s\"", path);
	g_autoptr(GTree) files = chart_archive_files_new();
	struct chart_walk walk = {
		list_directory, read_file, (void *)packager->root, label,
		rules,		limits,	   .files = files
	};
	struct package package = { packager, directory, chart, walk };
	if (!rules || !list_directory(&package.walk, path, "", error) ||
	    (update && !update_dependencies(&package, error)))
		return NULL;
	return chart_package(path, files, limits, error);
}
