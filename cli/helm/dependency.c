/* "helm dependency build" and "update", from the cache. */
#include "cli/helm/subcommands.h"

#include "base/argocd_env.h"
#include "base/error.h"
#include "base/text.h"
#include "base/url.h"
#include "base/version.h"
#include "cli/common/staging.h"
#include "cli/helm/dependency_refresh.h"
#include "cli/helm/hard_refresh.h"
#include "cli/helm/home.h"
#include "cli/helm/reference.h"
#include "fetch/client/batch.h"
#include "fetch/client/plan_call.h"
#include "fetch/protocol/advice.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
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

static bool check_repositories(const struct building *self, GError **error)
{
	const GPtrArray *decls = self->plan->decls;

	for (unsigned i = 0; i < decls->len; i++) {
		const struct chart_decl *decl = decls->pdata[i];

		if (self->plan->locked && decl->request &&
		    url_kind(decl->request->repository) == URL_HELM &&
		    !dependency_repository_name(self->repositories, decl))
			return fail(error, CHARTFS_ERROR_NOT_FOUND,
				    "%s has not been added", decl->repository);
	}
	return true;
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
	const char *operand = helm_args_chart(self->args);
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
			helm_announce_pull(decl->request, self->fetched[i]);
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

/* Helm writes in place, which keeps the mode and is unsafe for a link. */
static bool replace_lock(const struct building *self, const char *name,
			 const char *text, GError **error)
{
	g_autofree char *path = g_build_filename(self->directory, name, NULL);
	struct stat old;
	bool exists = lstat(path, &old) == 0;
	if (exists && (!S_ISREG(old.st_mode) || access(path, W_OK) < 0))
		return fail(error, CHARTFS_ERROR_DENIED,
			    "%s is not a writable file", path);

	g_autoptr(staging_t) staging =
		staging_open_outside(self->directory, error);
	if (!staging || !staging_write(staging, name, text, error))
		return false;
	if (exists)
		chmod(path, old.st_mode & 0777);
	return true;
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
	g_autoptr(GBytes) lock =
		read_manifest(self, "requirements.lock", NULL)
			?: read_manifest(self, "Chart.lock", NULL);
	const struct lock_inputs files = { chart_yaml, requirements, lock };
	g_autofree char *text =
		chart_yaml ? helm_call_compose_lock(self->engine, &files,
						    versions, &name, error)
			   : NULL;
	return text && (!*text || replace_lock(self, name, text, error));
}

/* Sets each request's login, and how lately its origin must have been asked. */
static void prepare_requests(const struct building *self, int64_t not_before)
{
	bool is_update = self->args->command == HELM_DEPENDENCY_UPDATE;

	for (unsigned i = 0; i < self->plan->decls->len; i++) {
		const struct chart_decl *decl = self->plan->decls->pdata[i];
		struct request *request = decl->request;
		if (!request)
			continue;

		fallback_log_not_locked(request);

		/* Helm gives these flags to its registry client alone. */
		bool is_oci = url_kind(request->repository) == URL_OCI;
		if (is_oci)
			helm_args_apply_login(&self->args->login, request);
		if (is_oci || !is_update || !self->args->skip_refresh)
			request->not_before = not_before;
	}
}

static unsigned count_names(char **repositories, const char *url)
{
	unsigned count = 0;

	for (char **pair = repositories; *pair; pair += 2)
		count += plan_same_repository(pair[1], url);
	return count;
}

/* With --skip-refresh, helm chooses from the indexes that it has cached. */
static struct chart *fetch_unrefreshed(const struct building *self,
				       const struct chart_decl *decl,
				       GError **error)
{
	struct request *request = decl->request;
	if (url_kind(request->repository) == URL_OCI)
		return engine_fetch_sync(self->engine, request, NULL, error);
	if (count_names(self->repositories, request->repository) > 1 &&
	    !version_is_pinned(request->version))
		return fail_null(error, CHARTFS_ERROR_NOT_FOUND,
				 "helm has several cached indexes for %s",
				 decl->name);

	g_autofree char *name =
		g_strdup(dependency_repository_name(self->repositories, decl))
			?: helm_home_unmanaged_name(request->repository);
	return helm_home_fetch(self->engine, self->args, name, request, NULL,
			       error);
}

/* Fails if some fetch of the batch has failed closed. */
static bool check_refusals(const struct batch *batch, const struct plan *plan,
			   GError **error)
{
	for (unsigned i = 0; i < plan->decls->len; i++) {
		const struct chart_decl *decl = plan->decls->pdata[i];
		const struct outcome *outcome = batch_outcome(batch, decl);

		if (outcome && error_fails_closed(outcome->error)) {
			g_propagate_error(
				error,
				advice_refusal(decl->request, outcome->error));
			return false;
		}
	}
	return true;
}

/* Fills in self->fetched, and returns plan_downloads() of that. */
static GPtrArray *fetch_all(struct building *self, struct scanned_dir *dir,
			    GError **error)
{
	const struct plan *plan = self->plan;
	if (plan->locked || !self->args->skip_refresh) {
		g_autoptr(GPtrArray) dirs = g_ptr_array_new();
		const struct scan scan = { .dirs = dirs };

		g_ptr_array_add(dirs, dir);
		g_autoptr(batch_t) batch = batch_fetch(
			self->engine, &scan, &(struct batch_options){ 0 });
		g_autofree struct chart **charts = batch_charts(batch, plan);
		for (unsigned i = 0; i < plan->decls->len; i++)
			self->fetched[i] =
				charts[i] ? chart_ref(charts[i]) : NULL;
		return check_refusals(batch, plan, error)
			       ? plan_downloads(plan, self->fetched, error)
			       : NULL;
	}

	for (unsigned i = 0; i < plan->decls->len; i++) {
		const struct chart_decl *decl = plan->decls->pdata[i];
		if (!decl->request)
			continue;

		self->fetched[i] = fetch_unrefreshed(self, decl, error);
		helm_word_refusal(decl->request, error);
		if (!self->fetched[i])
			return NULL;
	}
	return plan_downloads(plan, self->fetched, error);
}

static bool build(struct building *self, struct scanned_dir *dir,
		  GError **error)
{
	const struct helm_args *args = self->args;
	const struct plan *plan = self->plan;
	bool is_update = args->command == HELM_DEPENDENCY_UPDATE;
	int64_t not_before =
		is_update ? hard_refresh_note_command(self->engine, args)
			  : hard_refresh_note_build(self->engine, dir->tree,
						    self->directory);
	g_autofree char *refreshed =
		is_update ? dependency_refresh(self->engine, args, plan,
					       self->repositories, not_before,
					       error)
			  : dependency_refresh_describe(args, plan,
							self->repositories);
	if (!refreshed)
		return false;

	prepare_requests(self, not_before);
	g_autoptr(GPtrArray) downloads = fetch_all(self, dir, error);
	if (!downloads || !write_charts(self, downloads, error) ||
	    (!plan->locked && !write_lock(self, error)))
		return false;
	fputs(refreshed, stdout);
	print_downloads(self);
	return true;
}

static bool check_complete(const struct plan *plan, GError **error)
{
	return plan->complete || fail(error, CHARTFS_ERROR_INVALID, "%s",
				      plan->refusal ?: "not a Helm chart");
}

bool helm_dependency(struct engine *engine, const struct helm_args *args,
		     GError **error)
{
	const char *operand = helm_args_chart(args);
	g_autofree char *directory = worktree_realpath(operand);
	if (!directory)
		return fail_errno(error, "cannot read %s", operand);

	g_autofree char *relative = NULL;
	g_autoptr(worktree_t) tree = worktree_find(directory, &relative, error);
	if (!tree)
		return false;

	g_autoptr(plan_t) plan = plan_call(
		engine, tree, relative,
		args->command == HELM_DEPENDENCY_UPDATE ? PLAN_HELM_UPDATE
							: PLAN_HELM,
		NULL, argocd_env_own_project(), error);
	if (plan && plan->decls->len == 0 && !plan->invalid)
		return false;

	g_auto(GStrv) repositories =
		plan && check_complete(plan, error)
			? helm_call_list_repositories(engine, error)
			: NULL;
	if (!repositories)
		return false;

	helm_lock_plan(plan, directory);

	g_autofree struct chart **fetched =
		g_new0(struct chart *, plan->decls->len);
	struct building self = { engine,    args,	  plan,
				 directory, repositories, fetched };
	struct scanned_dir dir = { tree, plan };
	bool built = check_repositories(&self, error) &&
		     check_paths(&self, error) && build(&self, &dir, error);
	for (unsigned i = 0; i < plan->decls->len; i++)
		g_clear_pointer(&fetched[i], chart_unref);
	return built;
}
