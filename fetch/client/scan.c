#include "fetch/client/scan.h"

#include "base/argocd_env.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "fetch/client/marked_files.h"
#include "fetch/client/plan_call.h"
#include "fetch/client/real_files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

struct search {
	struct engine *engine;
	struct scan *scan;
	GHashTable *planned; /* a kind's number, then an absolute path */
	unsigned followed;   /* how many of the scan's plans */
	/* Those that are yet to be planned. NULL for SCAN_PROJECTED. */
	struct marked_files *marked;
};

/* What a directory holds. Listing it, unlike a lookup, shows no projection. */
struct contents {
	GPtrArray *directories;	     /* absolute paths, sorted */
	GPtrArray *files;	     /* likewise, unsorted */
	bool kinds[PLAN_KIND_COUNT]; /* whether it has a manifest of each */
	bool chart;
};

G_DEFINE_AUTOPTR_CLEANUP_FUNC(DIR, closedir)

bool scan_is_real(const struct worktree *tree, const char *path)
{
	g_autofree char *parent = path_parent(path);
	g_autofree char *resolved = NULL;
	autofd int fd = worktree_open(tree, parent, &resolved);

	return fd >= 0 && real_files_exist(fd_path(fd).text, path_name(path));
}

/* Returns the work tree of directory. The scan keeps one of each. */
static const struct worktree *tree_of(struct scan *scan, const char *directory,
				      char **relative, GError **error)
{
	struct worktree *tree = worktree_find(directory, relative, error);

	for (unsigned i = 0; tree && i < scan->trees->len; i++) {
		const struct worktree *known = scan->trees->pdata[i];

		if (strcmp(known->path, tree->path) == 0) {
			worktree_free(tree);
			return known;
		}
	}
	if (tree)
		g_ptr_array_add(scan->trees, tree);
	return tree;
}

/* Takes plan. */
static void add_plan(struct scan *scan, const struct worktree *tree,
		     struct plan *plan)
{
	struct scanned_dir *dir = g_new(struct scanned_dir, 1);

	*dir = (struct scanned_dir){ tree, plan };
	g_ptr_array_add(scan->dirs, dir);
}

/* A chart that is part of another is left out, unless the user has named it. */
static bool add_dir(struct search *search, const char *directory,
		    enum plan_kind kind, bool named, GError **error)
{
	g_autofree char *key = g_strdup_printf("%d%s", kind, directory);
	if (g_hash_table_contains(search->planned, key))
		return true;

	g_autofree char *relative = NULL;
	const struct worktree *tree =
		tree_of(search->scan, directory, &relative, error);
	struct plan *plan =
		tree ? plan_call(search->engine, tree, relative, kind, NULL,
				 argocd_env_own_project(), error)
		     : NULL;
	if (!plan)
		return false;
	if (plan->enclosed && !named) {
		plan_unref(plan);
		return true;
	}

	add_plan(search->scan, tree, plan);
	g_hash_table_add(search->planned, g_steal_pointer(&key));
	return true;
}

static bool is_directory(DIR *listing, const struct dirent *entry)
{
	struct stat st;

	if (entry->d_type != DT_UNKNOWN)
		return entry->d_type == DT_DIR;
	return fstatat(dirfd(listing), entry->d_name, &st,
		       AT_SYMLINK_NOFOLLOW) == 0 &&
	       S_ISDIR(st.st_mode);
}

static bool list(const char *path, struct contents *out, GError **error)
{
	static const char *const skipped[] = { ".", "..", ".git", NULL };
	g_autoptr(DIR) listing = opendir(path);
	const struct dirent *entry;

	while (listing && (errno = 0, entry = readdir(listing))) {
		const char *name = entry->d_name;

		if (!is_directory(listing, entry)) {
			g_ptr_array_add(out->files,
					g_build_filename(path, name, NULL));
			out->chart |= strcmp(name, "Chart.yaml") == 0;
			for (int kind = 0; kind < PLAN_KIND_COUNT; kind++)
				out->kinds[kind] |=
					manifest_kind_matches(kind, name);
		} else if (!g_str_has_prefix(name, SCAN_SCRATCH) &&
			   !g_strv_contains(skipped, name)) {
			g_ptr_array_add(out->directories,
					g_build_filename(path, name, NULL));
		}
	}
	if (errno)
		return fail_errno(error, "cannot read %s", path);
	g_ptr_array_sort(out->directories, text_compare_elements);
	return true;
}

/* Whether kustomize, or vendor, would have pulled a chart to path. */
static bool is_pulled_chart(const struct scan *scan, const char *path)
{
	for (unsigned i = 0; i < scan->dirs->len; i++) {
		const struct scanned_dir *dir = scan->dirs->pdata[i];
		const GPtrArray *decls = dir->plan->decls;
		g_autofree char *inside =
			decls->len ? path_in_tree(dir->tree->path, "", path)
				   : NULL;

		for (unsigned k = 0; inside && k < decls->len; k++) {
			const struct chart_decl *decl = decls->pdata[k];

			if (decl->request && g_strcmp0(decl->path, inside) == 0)
				return true;
		}
	}
	return false;
}

/* NOLINTNEXTLINE(misc-no-recursion): PATH_MAX bounds it */
static bool search_below(struct search *search, const char *path, bool named,
			 GError **error)
{
	g_autoptr(GPtrArray) directories =
		g_ptr_array_new_with_free_func(g_free);
	g_autoptr(GPtrArray) files = g_ptr_array_new_with_free_func(g_free);
	struct contents contents = { .directories = directories,
				     .files = files };

	/* Another process may have removed it since it was listed. */
	if (!list(path, &contents, error)) {
		if (errno != ENOENT)
			return false;
		g_clear_error(error);
		return true;
	}
	if (contents.chart && is_pulled_chart(search->scan, path))
		return true;
	for (int kind = 0; kind < PLAN_KIND_COUNT; kind++)
		if (contents.kinds[kind] &&
		    !add_dir(search, path, kind, named, error))
			return false;
	for (unsigned i = 0; search->marked && i < files->len; i++)
		marked_files_add(search->marked, files->pdata[i]);

	for (unsigned i = 0; i < directories->len; i++) {
		const char *next = directories->pdata[i];
		bool is_templates =
			contents.chart && g_str_has_suffix(next, "/templates");

		/* Many trees keep their Applications in a chart's templates. */
		if (is_templates && search->marked)
			marked_files_add_tree(search->marked, next);
		if (is_templates ||
		    (contents.chart && g_str_has_suffix(next, "/charts")))
			continue;
		if (!search_below(search, next, false, error))
			return false;
	}
	return true;
}

static bool search_operand(struct search *search, const char *operand,
			   GError **error)
{
	g_autofree char *real = worktree_realpath(operand);
	struct stat st;
	if (!real || stat(real, &st) != 0)
		return fail_errno(error, "cannot read %s", operand);

	/* A manifest that is a link belongs to the directory of the link. */
	g_autofree char *parent = g_path_get_dirname(operand);
	g_autofree char *name = g_path_get_basename(operand);
	g_autofree char *path =
		realpath(S_ISDIR(st.st_mode) ? operand : parent, NULL);
	if (!path)
		return fail_errno(error, "cannot read %s", operand);
	if (S_ISDIR(st.st_mode))
		return search_below(search, path, true, error);

	bool known = false;
	for (int kind = 0; kind < PLAN_KIND_COUNT; kind++) {
		const char *const *files = manifest_kinds[kind].files;

		if (!manifest_kind_matches(kind, name) &&
		    !(files && g_strv_contains(files, name)))
			continue;
		known = true;
		if (!add_dir(search, path, kind, true, error))
			return false;
	}
	if (known || !search->marked)
		return known ||
		       fail(error, CHARTFS_ERROR_INVALID,
			    "%s is not a directory, a kustomization or a Chart.yaml",
			    operand);

	g_autofree char *file = g_build_filename(path, name, NULL);
	return marked_files_add_named(search->marked, file) ||
	       fail(error, CHARTFS_ERROR_INVALID,
		    "%s holds nothing that chartfs reads; looked for " SCAN_SUBJECTS,
		    operand);
}

/* Adds the bases and local charts that a build of dir would read. */
static bool follow(struct search *search, const struct scanned_dir *dir,
		   GError **error)
{
	const struct plan *plan = dir->plan;

	for (char **base = plan->bases; *base; base++) {
		g_autofree char *path =
			g_build_filename(dir->tree->path, *base, NULL);

		if (!add_dir(search, path, plan->kind, false, error))
			return false;
	}
	for (char **file = plan->resource_files; search->marked && *file;
	     file++) {
		g_autofree char *path =
			g_build_filename(dir->tree->path, *file, NULL);

		marked_files_add(search->marked, path);
	}

	for (unsigned i = 0; i < plan->decls->len; i++) {
		const struct chart_decl *decl = plan->decls->pdata[i];
		g_autofree char *resolved = NULL;
		if (decl->repository || !decl->path ||
		    !scan_is_real(dir->tree, decl->path))
			continue;

		autofd int fd = worktree_open(dir->tree, decl->path, &resolved);
		g_autofree char *path =
			g_build_filename(dir->tree->path, resolved, NULL);
		if (fd >= 0 && !add_dir(search, path, PLAN_HELM, false, error))
			return false;
		/* helmfile also makes a chart of a kustomization. */
		if (fd >= 0 && plan->kind == PLAN_HELMFILE &&
		    !add_dir(search, path, PLAN_KUSTOMIZE, false, error))
			return false;
	}
	return true;
}

/* Sets *tree and returns the path in it; NULL if the directory has gone. */
static char *locate(struct scan *scan, const char *file,
		    const struct worktree **tree)
{
	g_autofree char *parent = g_path_get_dirname(file);
	g_autofree char *directory = NULL;

	*tree = tree_of(scan, parent, &directory, NULL);
	return *tree ? path_child(directory, path_name(file)) : NULL;
}

/* A file may refer to any other of its git work tree, but "/" is too large. */
static char **find_sources(struct search *search, const struct worktree *tree,
			   enum plan_kind kind)
{
	GPtrArray *paths = search->marked->sources[kind];
	g_autoptr(GStrvBuilder) sources = g_strv_builder_new();

	if (manifest_kinds[kind].source_marker && !g_str_equal(tree->path, "/"))
		marked_files_add_sources(search->marked, tree->path);
	g_ptr_array_sort(paths, text_compare_elements);
	for (unsigned i = 0;
	     manifest_kinds[kind].source_marker && i < paths->len; i++)
		if (path_contains(tree->path, paths->pdata[i]))
			g_strv_builder_add(
				sources,
				path_below(tree->path, paths->pdata[i]));
	return g_strv_builder_end(sources);
}

static bool add_files(struct search *search, const struct worktree *tree,
		      enum plan_kind kind, GStrvBuilder *list, GError **error)
{
	g_auto(GStrv) files = g_strv_builder_end(list);
	g_auto(GStrv) sources = find_sources(search, tree, kind);
	struct plan *plan =
		plan_call_files(search->engine, tree, kind, files, sources,
				argocd_env_own_project(), error);

	if (plan)
		add_plan(search->scan, tree, plan);
	return plan != NULL;
}

/* Plans the marked files of a kind, in one plan for each work tree. */
static bool add_marked(struct search *search, enum plan_kind kind,
		       GError **error)
{
	GPtrArray *paths = search->marked->files[kind];
	const GPtrArray *trees = search->scan->trees;
	g_autoptr(GHashTable) lists = g_hash_table_new_full(
		NULL, NULL, NULL, (GDestroyNotify)g_strv_builder_unref);

	g_ptr_array_sort(paths, text_compare_elements);
	for (unsigned i = 0; i < paths->len; i++) {
		const struct worktree *tree;
		g_autofree char *file =
			locate(search->scan, paths->pdata[i], &tree);
		if (!file)
			continue;

		if (!g_hash_table_contains(lists, tree))
			g_hash_table_insert(lists, (void *)tree,
					    g_strv_builder_new());
		g_strv_builder_add(g_hash_table_lookup(lists, tree), file);
	}
	/* Files that are planned later may refer to these. */
	g_ptr_array_extend_and_steal(search->marked->sources[kind], paths);
	search->marked->files[kind] = g_ptr_array_new_with_free_func(g_free);

	for (unsigned i = 0; i < trees->len; i++) {
		GStrvBuilder *list =
			g_hash_table_lookup(lists, trees->pdata[i]);

		if (list &&
		    !add_files(search, trees->pdata[i], kind, list, error))
			return false;
	}
	return true;
}

/* Plans all that the plans so far lead to. Their list grows on the way. */
static bool complete(struct search *search, GError **error)
{
	const GPtrArray *dirs = search->scan->dirs;

	do {
		while (search->followed < dirs->len)
			if (!follow(search, dirs->pdata[search->followed++],
				    error))
				return false;
		for (int kind = 0; search->marked && kind < PLAN_KIND_COUNT;
		     kind++)
			if (!add_marked(search, kind, error))
				return false;
	} while (search->followed < dirs->len);
	return true;
}

static void scanned_dir_free(void *data)
{
	struct scanned_dir *dir = data;

	plan_unref(dir->plan);
	g_free(dir);
}

struct scan *scan_new(struct engine *engine, char *const *paths,
		      enum scan_scope scope, GError **error)
{
	g_autoptr(scan_t) scan = g_new(struct scan, 1);
	g_autoptr(config_t) config = engine_config(engine);

	scan->dirs = g_ptr_array_new_with_free_func(scanned_dir_free);
	scan->trees =
		g_ptr_array_new_with_free_func((GDestroyNotify)worktree_free);
	scan->search = g_new(struct search, 1);
	*scan->search = (struct search){
		.engine = engine,
		.scan = scan,
		.planned = text_set_new(),
		.marked =
			scope == SCAN_ALL
				? marked_files_new(config->limits.manifest_size)
				: NULL,
	};
	for (; *paths; paths++)
		if (!search_operand(scan->search, *paths, error))
			return NULL;
	return complete(scan->search, error) ? g_steal_pointer(&scan) : NULL;
}

void scan_free(struct scan *scan)
{
	if (!scan)
		return;
	g_ptr_array_unref(scan->dirs);
	g_ptr_array_unref(scan->trees);
	g_hash_table_unref(scan->search->planned);
	marked_files_free(scan->search->marked);
	g_free(scan->search);
	g_free(scan);
}

bool scan_add_base(struct scan *scan, const char *root, const char *directory,
		   enum plan_kind kind, GError **error)
{
	const struct worktree *tree = tree_of(scan, root, NULL, error);
	if (!tree)
		return false;

	g_autofree char *resolved = NULL;
	autofd int fd = worktree_open(tree, directory, &resolved);
	g_autofree char *path =
		fd < 0 ? NULL : g_build_filename(root, resolved, NULL);
	g_autoptr(GPtrArray) entries = g_ptr_array_new_with_free_func(g_free);
	struct contents contents = { .directories = entries, .files = entries };
	if (!path || !list(path, &contents, NULL) || !contents.kinds[kind])
		return fail(error, CHARTFS_ERROR_NOT_FOUND,
			    "that revision has no %s in \"%.200s\"",
			    manifest_kinds[kind].vendor_owner,
			    *directory ? directory : ".");
	return add_dir(scan->search, path, kind, true, error) &&
	       complete(scan->search, error);
}

bool scan_add_references(struct scan *scan, char *const *references,
			 const char *repository, const char *version,
			 GError **error)
{
	char *const flags[] = { (char *)(repository ?: ""),
				(char *)(version ?: ""), NULL };
	const struct worktree *tree = tree_of(scan, ".", NULL, error);
	struct plan *plan =
		tree ? plan_call_files(scan->search->engine, tree,
				       PLAN_REFERENCE, references, flags,
				       argocd_env_own_project(), error)
		     : NULL;
	if (!plan)
		return false;

	add_plan(scan, tree, plan);
	return !plan->refusal ||
	       fail(error, CHARTFS_ERROR_INVALID, "%s", plan->refusal);
}

GPtrArray *scan_decls(const struct scan *scan, const struct worktree *tree)
{
	GPtrArray *decls = g_ptr_array_new();

	for (unsigned i = 0; i < scan->dirs->len; i++) {
		const struct scanned_dir *dir = scan->dirs->pdata[i];

		if (dir->tree == tree &&
		    plan_layout(dir->plan) == LAYOUT_UNPACKED)
			g_ptr_array_extend(decls, dir->plan->decls, NULL, NULL);
	}
	return decls;
}
