/* "helm pull", from the cache. */
#include "cli/helm/subcommands.h"

#include "base/argocd_env.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/git_config.h"
#include "base/path.h"
#include "base/text.h"
#include "base/url.h"
#include "base/version.h"
#include "cli/common/staging.h"
#include "cli/helm/hard_refresh.h"
#include "cli/helm/project_mark.h"
#include "cli/helm/real_helm.h"
#include "fetch/client/helm_call.h"
#include "fetch/client/worktree_find.h"

#include <stdio.h>
#include <string.h>

#define OCI_SCHEME "oci://"

void helm_pull_announce(const struct request *request,
			const struct chart *chart)
{
	if (url_kind(request->repository) != URL_OCI)
		return;

	FILE *out = real_helm_predates("4.2.1") ? stderr : stdout;
	g_autofree char *repository = url_redact(request->repository);
	g_autofree char *tag = g_strdup(chart->selected);
	bool has_reference = strpbrk(request->name, ":@");

	fprintf(out, "Pulled: %s/%s%s%s\n", repository + strlen(OCI_SCHEME),
		request->name, has_reference ? "" : ":",
		has_reference ? "" : g_strdelimit(tag, "+", '_'));
	if (*chart->manifest)
		fprintf(out, "Digest: %s\n", chart->manifest);
}

bool helm_check_exact(const struct request *request, const struct chart *chart,
		      GError **error)
{
	const char *wanted = request->version + (*request->version == 'v');
	const char *found = chart->selected + (*chart->selected == 'v');

	return g_str_equal(wanted, found) ||
	       fail(error, CHARTFS_ERROR_NOT_FOUND,
		    "helm's cached index may have another build of %s %s",
		    request->name, request->version);
}

static void warn_if_inexact(const struct request *request,
			    const struct chart *chart)
{
	const char *wanted = request->devel ? ">0.0.0-0" : request->version;
	if (!wanted || g_str_equal(wanted, chart->selected) ||
	    url_kind(request->repository) == URL_OCI ||
	    real_helm_predates("4.0.0"))
		return;

	const char *quote = strpbrk(wanted, " =") ? "\"" : "";
	fprintf(stderr,
		"level=WARN msg=\"unable to find exact version requested; falling "
		"back to closest available version\" chart=%s requested=%s%s%s "
		"selected=%s\n",
		request->name, quote, wanted, quote, chart->selected);
}

/* The URL of a repository that the user has added under name, or NULL. */
static char *find_repository(struct engine *engine, const char *name)
{
	g_auto(GStrv) list = helm_call_list_repositories(engine, NULL);

	for (char **pair = list; pair && *pair; pair += 2)
		if (g_str_equal(pair[0], name))
			return g_strdup(pair[1]);
	return NULL;
}

/* Helm finds REPOSITORY/NAME in the index of the last "helm repo update". */
static bool uses_cached_index(const struct helm_args *args,
			      const char *reference)
{
	return !args->repo && url_kind(reference) != URL_OCI;
}

static struct request *read_reference(struct engine *engine,
				      const struct helm_args *args,
				      const char *reference, GError **error)
{
	const char *slash = strrchr(reference, '/');
	g_autofree char *front =
		slash ? g_strndup(reference, slash - reference) : NULL;
	g_autofree char *repository = NULL;

	if (args->repo && !slash && url_kind(args->repo) != URL_OCI)
		repository = g_strdup(args->repo);
	else if (!args->repo && front && url_kind(front) == URL_OCI)
		repository = g_steal_pointer(&front);
	else if (!args->repo && front)
		repository = find_repository(engine, front);
	if (!repository)
		return fail_null(error, CHARTFS_ERROR_NOT_FOUND,
				 "the chart is not named by its repository");
	if (uses_cached_index(args, reference) &&
	    !version_is_pinned(args->version))
		return fail_null(error, CHARTFS_ERROR_NOT_FOUND,
				 "the version depends on helm's cached index");

	struct request *request =
		request_new(repository, slash ? slash + 1 : reference,
			    args->version, SELECT_PULL);
	request->devel = args->devel && !args->version;
	helm_args_apply_login(args, request);
	return request;
}

char *helm_find_remote(const char *path)
{
	g_autofree char *directory = g_strdup(path);

	while (!g_file_test(directory, G_FILE_TEST_IS_DIR)) {
		char *parent = g_path_get_dirname(directory);

		g_free(directory);
		directory = parent;
	}

	g_autoptr(worktree_t) tree = worktree_find(directory, NULL, NULL);
	autofd int fd = tree ? worktree_open_git_config(tree) : -1;
	g_autoptr(GBytes) config =
		fd < 0 ? NULL : text_read_bytes(fd_path(fd).text, NULL);

	return config ? git_config_remote(config) : NULL;
}

/* The directory to write in, as the flags spell it. */
static char *output_path(const struct helm_args *args)
{
	const char *below =
		args->untar && args->untardir ? args->untardir : ".";

	return *below == '/' ? g_strdup(below)
			     : g_build_filename(args->destination ?: ".", below,
						NULL);
}

static char *output_directory(const struct helm_args *args)
{
	g_autofree char *path = output_path(args);

	return helm_args_clean_path(path);
}

static bool check_untardir(const struct helm_args *args, GError **error)
{
	g_autofree char *path = output_path(args);
	g_autofree char *inside = path_join("", path);

	return !args->untar || *path == '/' || inside ||
	       fail(error, CHARTFS_ERROR_NOT_FOUND,
		    "some versions of helm refuse to unpack in %s", path);
}

static bool save(const struct helm_args *args, const struct request *request,
		 const struct chart *chart, bool for_project, GError **error)
{
	g_autofree char *directory = output_directory(args);
	if (!args->untar && !g_file_test(directory, G_FILE_TEST_IS_DIR))
		return fail(error, CHARTFS_ERROR_NOT_FOUND,
			    "%s is no directory", directory);

	const struct chart_entry *entry =
		args->untar ? &chart->root : &chart->archive;
	g_autoptr(staging_t) staging = staging_open_outside(directory, error);
	if (!staging ||
	    !chart_write(chart, entry, staging->fd, entry->name, error))
		return false;
	if (!args->untar)
		return staging_replace(staging, entry->name, error);
	return for_project
		       ? project_mark_publish(staging, request, chart, error)
		       : staging_publish(staging, entry->name, error);
}

bool helm_pull(struct engine *engine, const struct helm_args *args,
	       GError **error)
{
	g_autoptr(GPtrArray) requests =
		g_ptr_array_new_with_free_func((GDestroyNotify)request_free);
	g_autoptr(GPtrArray) charts =
		g_ptr_array_new_with_free_func((GDestroyNotify)chart_unref);
	g_autofree bool *for_project = g_new0(bool, args->operands->len);
	g_autofree char *place = args->untardir ? output_directory(args)
						: helm_args_clean_path(".");

	if (!check_untardir(args, error))
		return false;
	for (unsigned i = 0; i < args->operands->len; i++) {
		struct request *request = read_reference(
			engine, args, args->operands->pdata[i], error);
		if (!request)
			return false;

		request->remote = helm_find_remote(place);
		request->project = g_strdup(argocd_env_own_project());
		request->not_before = hard_refresh_note_pull(engine, request);
		g_ptr_array_add(requests, request);
		g_ptr_array_add(charts,
				engine_fetch_sync(engine, request,
						  &for_project[i], error));
		if (!charts->pdata[i] ||
		    (uses_cached_index(args, args->operands->pdata[i]) &&
		     !helm_check_exact(request, charts->pdata[i], error)))
			return false;
	}
	for (unsigned i = 0; i < charts->len; i++)
		if (!save(args, requests->pdata[i], charts->pdata[i],
			  for_project[i], error))
			return false;
	for (unsigned i = 0; i < charts->len; i++) {
		warn_if_inexact(requests->pdata[i], charts->pdata[i]);
		helm_pull_announce(requests->pdata[i], charts->pdata[i]);
	}
	return true;
}
