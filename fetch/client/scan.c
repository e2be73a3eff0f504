#include "fetch/client/scan.h"

#include "base/argocd_env.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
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
};

/* What a directory holds. Listing it, unlike a lookup, shows no projection. */
struct contents {
	GPtrArray *directories;	     /* absolute paths, sorted */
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

	struct scanned_dir *dir = g_new(struct scanned_dir, 1);
	*dir = (struct scanned_dir){ tree, plan };
	g_ptr_array_add(search->scan->dirs, dir);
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
	struct contents contents = { .directories = directories };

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

	for (unsigned i = 0; i < directories->len; i++) {
		const char *next = directories->pdata[i];

		if (contents.chart && (g_str_has_suffix(next, "/charts") ||
				       g_str_has_suffix(next, "/templates")))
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
	return known ||
	       fail(error, CHARTFS_ERROR_INVALID,
		    "%s is not a directory, a kustomization or a Chart.yaml",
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
	}
	return true;
}

static void scanned_dir_free(void *data)
{
	struct scanned_dir *dir = data;

	plan_unref(dir->plan);
	g_free(dir);
}

struct scan *scan_new(struct engine *engine, char *const *paths, GError **error)
{
	g_autoptr(scan_t) scan = g_new(struct scan, 1);
	g_autoptr(GHashTable) planned =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	struct search search = { engine, scan, planned };

	scan->dirs = g_ptr_array_new_with_free_func(scanned_dir_free);
	scan->trees =
		g_ptr_array_new_with_free_func((GDestroyNotify)worktree_free);
	for (; *paths; paths++)
		if (!search_operand(&search, *paths, error))
			return NULL;

	/* The list grows on the way. */
	for (unsigned i = 0; i < scan->dirs->len; i++)
		if (!follow(&search, scan->dirs->pdata[i], error))
			return NULL;
	return g_steal_pointer(&scan);
}

void scan_free(struct scan *scan)
{
	if (!scan)
		return;
	g_ptr_array_unref(scan->dirs);
	g_ptr_array_unref(scan->trees);
	g_free(scan);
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
