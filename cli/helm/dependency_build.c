/* "helm dependency build", from the cache. */
#include "cli/helm/subcommands.h"

#include "base/argocd_env.h"
#include "base/error.h"
#include "base/text.h"
#include "base/url.h"
#include "base/version.h"
#include "cli/common/staging.h"
#include "cli/helm/hard_refresh.h"
#include "cli/helm/real_helm.h"
#include "fetch/client/batch.h"
#include "fetch/client/helm_call.h"
#include "fetch/client/plan_call.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FILE_SCHEME "file://"

struct building {
	struct engine *engine;
	const struct helm_args *args;
	const struct plan *plan;
	const char *directory;
	char **repositories; /* name, URL, name, URL and so on */
	struct chart **fetched;
};

/* Whether the repository needs a "helm repo add" that it has not had. */
static bool is_unmanaged(const struct building *self,
			 const struct chart_decl *decl)
{
	if (!decl->request || url_kind(decl->request->repository) == URL_OCI)
		return false;
	for (char **pair = self->repositories; *pair; pair += 2)
		if (plan_same_repository(pair[1], decl->request->repository))
			return false;
	return true;
}

static bool check_repositories(const struct building *self, GError **error)
{
	const GPtrArray *decls = self->plan->decls;

	for (unsigned i = 0; i < decls->len; i++) {
		const struct chart_decl *decl = decls->pdata[i];

		if (self->plan->locked && is_unmanaged(self, decl) &&
		    url_kind(decl->request->repository) == URL_HELM)
			return fail(error, CHARTFS_ERROR_NOT_FOUND,
				    "%s has not been added", decl->repository);
	}
	return true;
}

/* Whether Helm would choose the version from its own cached index. */
static bool uses_cached_index(const struct building *self,
			      const struct chart_decl *decl)
{
	return self->args->skip_refresh && !self->plan->locked &&
	       decl->request && url_kind(decl->request->repository) != URL_OCI;
}

static bool check_ranges(const struct building *self, GError **error)
{
	for (unsigned i = 0; i < self->plan->decls->len; i++) {
		const struct chart_decl *decl = self->plan->decls->pdata[i];

		if (uses_cached_index(self, decl) &&
		    !version_is_pinned(decl->request->version))
			return fail(
				error, CHARTFS_ERROR_NOT_FOUND,
				"the version of %s depends on helm's cached index",
				decl->name);
	}
	return true;
}

static bool check_pins(const struct building *self, GError **error)
{
	for (unsigned i = 0; i < self->plan->decls->len; i++) {
		const struct chart_decl *decl = self->plan->decls->pdata[i];

		if (uses_cached_index(self, decl) &&
		    !helm_check_exact(decl->request, self->fetched[i], error))
			return false;
	}
	return true;
}

static const char *chart_operand(const struct helm_args *args)
{
	return args->operands->len ? args->operands->pdata[0] : ".";
}

static bool same_place(const char *a, const char *b)
{
	g_autofree char *real_a = realpath(a, NULL);
	g_autofree char *real_b = realpath(b, NULL);

	return real_a && g_strcmp0(real_a, real_b) == 0;
}

/*
 * Helm joins path to the chart's as text, starting from $PWD when it reads and
 * from the real working directory when it writes. The plan starts from the
 * chart's real directory. After a symbolic link, ".." can make these differ.
 */
static bool check_path(const struct building *self, const char *path,
		       GError **error)
{
	const char *operand = chart_operand(self->args);
	g_autofree char *logical = g_canonicalize_filename(operand, NULL);
	g_autofree char *physical = helm_args_clean_path(operand);
	g_autofree char *read = g_canonicalize_filename(path, logical);
	g_autofree char *written = g_canonicalize_filename(path, physical);
	g_autofree char *planned =
		g_canonicalize_filename(path, self->directory);

	return (same_place(planned, read) && same_place(planned, written)) ||
	       fail(error, CHARTFS_ERROR_NOT_FOUND,
		    "helm may not find %s, because of a symbolic link",
		    planned);
}

static bool check_paths(const struct building *self, GError **error)
{
	for (unsigned i = 0; i < self->plan->decls->len; i++) {
		const struct chart_decl *decl = self->plan->decls->pdata[i];

		if (decl->packaged &&
		    !check_path(self, decl->repository + strlen(FILE_SCHEME),
				error))
			return false;
	}
	return check_path(self, ".", error);
}

/* Whether Helm has refreshed this repository for an earlier dependency. */
static bool was_refreshed(const GPtrArray *decls, unsigned position)
{
	const struct chart_decl *decl = decls->pdata[position];

	for (unsigned i = 0; i < position; i++) {
		const struct chart_decl *earlier = decls->pdata[i];

		/* Helm 3 refreshes a repository once for each chart in it. */
		if (earlier->request &&
		    g_str_equal(earlier->request->repository,
				decl->request->repository) &&
		    (g_str_equal(earlier->name, decl->name) ||
		     !real_helm_predates("4.0.0")))
			return true;
	}
	return false;
}

static void print_update(const char *name)
{
	printf("...Successfully got an update from the \"%s\" chart repository\n",
	       name);
}

static void print_refresh(const struct building *self)
{
	const GPtrArray *decls = self->plan->decls;
	bool any = false;

	if (self->args->skip_refresh)
		return;
	for (unsigned i = 0; i < decls->len && !self->plan->locked; i++) {
		const struct chart_decl *decl = decls->pdata[i];

		if (!is_unmanaged(self, decl) || was_refreshed(decls, i))
			continue;
		if (!any)
			puts("Getting updates for unmanaged Helm repositories...");
		any = true;
		print_update(decl->repository);
	}

	if (!*self->repositories)
		return;
	puts("Hang tight while we grab the latest from your chart repositories...");
	for (char **pair = self->repositories; *pair; pair += 2)
		print_update(pair[0]);
	puts("Update Complete. \u2388Happy Helming!\u2388");
}

static void print_downloads(const struct building *self)
{
	const GPtrArray *decls = self->plan->decls;
	g_autoptr(GHashTable) downloaded = g_hash_table_new(NULL, NULL);

	printf("Saving %u charts\n", decls->len);
	for (unsigned i = 0; i < decls->len; i++) {
		const struct chart_decl *decl = decls->pdata[i];

		if (!decl->repository)
			printf("Dependency %s did not declare a repository. Assuming "
			       "it exists in the charts directory\n",
			       decl->name);
		if (!decl->request)
			continue;

		g_autofree char *url = url_redact(decl->request->repository);
		bool again = !g_hash_table_add(downloaded, self->fetched[i]);
		printf("%s %s from repo %s\n",
		       again ? "Already downloaded" : "Downloading", decl->name,
		       url);
		if (!again)
			helm_pull_announce(decl->request, self->fetched[i]);
	}
	puts("Deleting outdated charts");
}

static bool write_charts(const struct building *self,
			 const GPtrArray *downloads, GError **error)
{
	g_autofree char *charts =
		g_build_filename(self->directory, "charts", NULL);
	g_autoptr(staging_t) staging = staging_open_outside(charts, error);

	for (unsigned i = 0; staging && i < downloads->len; i++) {
		const struct chart *chart = downloads->pdata[i];
		const char *name = chart->archive.name;

		if (!chart_write(chart, &chart->archive, staging->fd, name,
				 error) ||
		    !staging_replace(staging, name, error))
			return false;
	}
	for (unsigned i = 0; staging && i < self->plan->vendored_charts->len;
	     i++) {
		const struct vendored_chart *vendored =
			self->plan->vendored_charts->pdata[i];
		g_autofree char *path =
			g_build_filename(charts, vendored->file, NULL);

		if ((!vendored->current || vendored->downloaded) &&
		    !plan_find_archive(downloads, vendored->file) &&
		    unlink(path) < 0 && errno != ENOENT)
			return fail_errno(error, "cannot delete %s", path);
	}
	return staging != NULL;
}

static GBytes *read_manifest(const struct building *self, const char *name,
			     GError **error)
{
	g_autofree char *path = g_build_filename(self->directory, name, NULL);

	return text_read_bytes(path, error);
}

static bool write_lock(const struct building *self, GError **error)
{
	const GPtrArray *decls = self->plan->decls;
	g_autofree const char **versions = g_new0(const char *, decls->len + 1);

	for (unsigned i = 0; i < decls->len; i++) {
		const struct chart_decl *decl = decls->pdata[i];
		const struct chart *chart = decl->packaged ?: self->fetched[i];

		versions[i] = chart ? chart->selected : decl->version ?: "";
	}

	const char *name = NULL;
	g_autoptr(GBytes) requirements =
		read_manifest(self, "requirements.yaml", NULL);
	g_autoptr(GBytes) chart_yaml = read_manifest(self, "Chart.yaml", error);
	g_autofree char *text =
		chart_yaml ? helm_call_compose_lock(self->engine, chart_yaml,
						    requirements, versions,
						    &name, error)
			   : NULL;
	g_autoptr(staging_t) staging =
		text ? staging_open_outside(self->directory, error) : NULL;
	return staging && staging_write(staging, name, text, error);
}

static bool build(struct building *self, struct scanned_dir *dir,
		  GError **error)
{
	const struct plan *plan = dir->plan;
	g_autoptr(GPtrArray) dirs = g_ptr_array_new();
	const struct scan scan = { .dirs = dirs };
	int64_t not_before = hard_refresh_note_build(self->engine, dir->tree,
						     self->directory);

	g_ptr_array_add(dirs, dir);
	for (unsigned i = 0; i < plan->decls->len; i++) {
		const struct chart_decl *decl = plan->decls->pdata[i];

		if (!decl->request)
			continue;
		decl->request->not_before = not_before;
		/* Helm gives these flags to its registry client alone. */
		if (url_kind(decl->request->repository) == URL_OCI)
			helm_args_apply_login(self->args, decl->request);
	}

	g_autoptr(batch_t) batch =
		batch_fetch(self->engine, &scan, &(struct batch_options){ 0 });
	g_autofree struct chart **fetched = batch_charts(batch, plan);
	g_autoptr(GPtrArray) downloads = plan_downloads(plan, fetched, error);
	self->fetched = fetched;
	if (!downloads || !check_pins(self, error) ||
	    !write_charts(self, downloads, error) ||
	    (!plan->locked && !write_lock(self, error)))
		return false;
	print_refresh(self);
	print_downloads(self);
	return true;
}

bool helm_dependency_build(struct engine *engine, const struct helm_args *args,
			   GError **error)
{
	const char *operand = chart_operand(args);
	g_autofree char *directory = worktree_realpath(operand);
	if (!directory)
		return fail_errno(error, "cannot read %s", operand);

	g_autofree char *relative = NULL;
	g_autoptr(worktree_t) tree = worktree_find(directory, &relative, error);
	if (!tree)
		return false;

	g_autoptr(plan_t) plan =
		plan_call(engine, tree, relative, PLAN_HELM, NULL,
			  argocd_env_own_project(), error);
	g_auto(GStrv) repositories =
		plan ? helm_call_list_repositories(engine, error) : NULL;
	struct building self = { engine,    args,	  plan,
				 directory, repositories, NULL };
	struct scanned_dir dir = { tree, plan };
	return repositories && check_repositories(&self, error) &&
	       check_ranges(&self, error) && check_paths(&self, error) &&
	       build(&self, &dir, error);
}
