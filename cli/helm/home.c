#include "cli/helm/home.h"

#include "base/dirtree.h"
#include "base/error.h"
#include "base/path.h"
#include "base/text.h"
#include "base/version.h"
#include "cli/common/staging.h"
#include "cli/helm/reference.h"

#include <string.h>
#include <sys/stat.h>

#define INDEX_SUFFIX "-index.yaml"
#define NAMES_SUFFIX "-charts.txt"

/* A file that a flag, its own variable, or else Helm's directory locates. */
static char *locate(const char *flag, const char *variable,
		    const char *home_variable, const char *base,
		    const char *name)
{
	const char *path = flag ?: g_getenv(variable);
	const char *home = g_getenv(home_variable);

	if (path)
		return g_strdup(path);
	return home && *home ? g_build_filename(home, name, NULL)
			     : g_build_filename(base, "helm", name, NULL);
}

char *helm_home_repositories_path(const struct helm_args *args)
{
	return locate(args->repository_config, "HELM_REPOSITORY_CONFIG",
		      "HELM_CONFIG_HOME", g_get_user_config_dir(),
		      "repositories.yaml");
}

char *helm_home_registry_path(const struct helm_args *args)
{
	return locate(args->registry_config, "HELM_REGISTRY_CONFIG",
		      "HELM_CONFIG_HOME", g_get_user_config_dir(),
		      "registry/config.json");
}

static char *cache_directory(const struct helm_args *args)
{
	return locate(args->repository_cache, "HELM_REPOSITORY_CACHE",
		      "HELM_CACHE_HOME", g_get_user_cache_dir(), "repository");
}

char *helm_home_index_path(const struct helm_args *args, const char *name)
{
	g_autofree char *directory = cache_directory(args);
	g_autofree char *file = g_strconcat(name, INDEX_SUFFIX, NULL);
	g_autofree char *path = g_build_filename(directory, file, NULL);

	return helm_args_clean_path(path);
}

GBytes *helm_home_read(const struct helm_args *args, GError **error)
{
	g_autofree char *path = helm_home_repositories_path(args);

	return g_file_test(path, G_FILE_TEST_EXISTS)
		       ? text_read_bytes(path, error)
		       : g_bytes_new_static("", 0);
}

GPtrArray *helm_home_list(struct engine *engine, const struct helm_args *args,
			  GError **error)
{
	g_autoptr(config_t) config = engine_config(engine);
	if (!config->credentials.ambient)
		return fail_null(error, CHARTFS_ERROR_DENIED,
				 "ambient = false keeps helm's files unread");

	g_autoptr(GBytes) file = helm_home_read(args, error);
	return file ? helm_call_read_entries(engine, file, error) : NULL;
}

char *helm_home_unmanaged_name(const char *url)
{
	struct digest digest = digest_of(url, strlen(url));

	return g_strconcat("helm-manager-", digest_hex(&digest).text, NULL);
}

static bool write_index(const struct helm_args *args, const char *name,
			const struct fetched_index *index, GError **error)
{
	if (index->error) {
		g_propagate_error(error, g_error_copy(index->error));
		return false;
	}
	if (!path_is_name(name))
		return fail(error, CHARTFS_ERROR_INVALID,
			    "\"%.80s\" cannot name a file", name);

	g_autoptr(GString) names = g_string_new(NULL);
	for (char **chart = index->names; *chart; chart++)
		g_string_append_printf(names, "%s\n", *chart);

	g_autofree char *path = helm_home_index_path(args, name);
	g_autofree char *directory = g_path_get_dirname(path);
	g_autofree char *names_file = g_strconcat(name, NAMES_SUFFIX, NULL);
	g_autoptr(staging_t) staging = staging_open_outside(directory, error);
	return staging &&
	       staging_write(staging, names_file, names->str, error) &&
	       staging_copy(staging, path_name(path), index->fd, error);
}

/* Whether an outage would set helm's cached index back to an earlier one. */
static bool has_newer_index(const struct helm_args *args, const char *name,
			    const struct fetched_index *index)
{
	g_autofree char *path = helm_home_index_path(args, name);
	struct stat status;

	return index->stale_since && stat(path, &status) == 0 &&
	       dirtree_modified(&status) > index->stale_since;
}

static void free_error(void *error)
{
	g_clear_error((GError **)&error);
}

GPtrArray *helm_home_update(struct engine *engine, const struct helm_args *args,
			    const GPtrArray *repositories, bool are_new,
			    int64_t not_before)
{
	g_autoptr(GPtrArray) requests =
		g_ptr_array_new_with_free_func((GDestroyNotify)request_free);
	const char *place = args->command == HELM_DEPENDENCY_UPDATE
				    ? helm_args_chart(args)
				    : ".";

	for (unsigned i = 0; i < repositories->len; i++) {
		const struct helm_repository *next = repositories->pdata[i];
		struct request *request =
			request_new(next->url, NULL, NULL, SELECT_PULL);

		helm_args_apply_login(&next->login, request);
		helm_set_requester(request, place);
		request->not_before = not_before;
		g_ptr_array_add(requests, request);
	}

	g_autoptr(GArray) indexes = helm_call_fetch_indexes(engine, requests);
	GPtrArray *errors = g_ptr_array_new_with_free_func(free_error);
	for (unsigned i = 0; i < repositories->len; i++) {
		const struct helm_repository *next = repositories->pdata[i];
		const struct fetched_index *index =
			&g_array_index(indexes, struct fetched_index, i);
		GError *error = NULL;

		if (are_new || !has_newer_index(args, next->name, index))
			write_index(args, next->name, index, &error);
		g_ptr_array_add(errors, error);
	}
	return errors;
}

bool helm_home_check_update(const GPtrArray *errors, GError **error)
{
	for (unsigned i = 0; i < errors->len; i++)
		if (errors->pdata[i]) {
			g_propagate_error(error,
					  g_error_copy(errors->pdata[i]));
			return false;
		}
	return true;
}

static bool is_chosen(const struct chart *chart,
		      const struct helm_choice *choice)
{
	return g_str_equal(chart->selected, choice->version) &&
	       (!*choice->digest ||
		digest_matches(choice->digest, &chart->digest));
}

/* Once the archive is cached, the worker can see past a wrong digest. */
static bool check_chosen_now(struct engine *engine, const char *path,
			     const struct request *request,
			     const struct chart *chart, GError **error)
{
	g_auto(helm_choice_t) choice = { 0 };

	return helm_call_select(engine, path, request, &choice, error) &&
	       (is_chosen(chart, &choice) ||
		fail(error, CHARTFS_ERROR_NOT_FOUND,
		     "helm's cached index has another %s %s", request->name,
		     choice.version));
}

struct chart *helm_home_fetch(struct engine *engine,
			      const struct helm_args *args, const char *name,
			      struct request *request, bool *for_project,
			      GError **error)
{
	g_autofree char *path = helm_home_index_path(args, name);
	if (request->lock.entry || request->lock.fault ||
	    (version_is_pinned(request->version) &&
	     !g_file_test(path, G_FILE_TEST_EXISTS)))
		return engine_fetch_sync(engine, request, for_project, error);

	g_auto(helm_choice_t) choice = { 0 };
	g_autoptr(GError) cause = NULL;
	if (!helm_call_select(engine, path, request, &choice, &cause)) {
		/* "repo add" may have left an index from before the release. */
		if (error_is(cause, CHARTFS_ERROR_NOT_FOUND))
			return engine_fetch_sync(engine, request, for_project,
						 error);
		g_propagate_error(error, g_steal_pointer(&cause));
		return NULL;
	}

	g_free(request->version);
	request->version = g_strdup(choice.version);
	request->selection = SELECT_PULL;
	request->devel = false;
	if (choice.cache_differs)
		request->not_before = g_get_real_time();

	g_autoptr(chart_t) chart =
		engine_fetch_sync(engine, request, for_project, error);
	return chart && (is_chosen(chart, &choice) ||
			 check_chosen_now(engine, path, request, chart, error))
		       ? g_steal_pointer(&chart)
		       : NULL;
}
