#include "fetch/client/helm_call.h"

#include "base/argocd_env.h"
#include "base/error.h"
#include "base/fd.h"

#include <errno.h>
#include <semaphore.h>
#include <unistd.h>

char **helm_call_list_repositories(struct engine *engine, GError **error)
{
	g_autoptr(GVariant) reply =
		engine_ask(engine, CALL_REPOSITORIES, g_variant_new("()"),
			   "a(ayay)", NULL, error);
	if (!reply)
		return NULL;

	size_t count = g_variant_n_children(reply);
	char **list = g_new0(char *, 2 * count + 1);
	for (size_t i = 0; i < count; i++)
		g_variant_get_child(reply, i, "(^ay^ay)", &list[2 * i],
				    &list[2 * i + 1]);
	return list;
}

static GVariant *wrap(GBytes *bytes)
{
	return bytes ? g_variant_new_from_bytes(G_VARIANT_TYPE_BYTESTRING,
						bytes, true)
		     : NULL;
}

char *helm_call_compose_lock(struct engine *engine,
			     const struct lock_inputs *files,
			     const char *const *versions,
			     const char **file_name, GError **error)
{
	g_autoptr(GVariant) reply = engine_ask(
		engine, CALL_LOCK,
		g_variant_new(LOCK_CALL_FORMAT, wrap(files->chart_yaml),
			      wrap(files->requirements), wrap(files->lock),
			      versions, argocd_env_own_project()),
		"(bay)", NULL, error);
	if (!reply)
		return NULL;

	gboolean is_v1;
	char *text;
	g_variant_get(reply, "(b^ay)", &is_v1, &text);
	*file_name = is_v1 ? "requirements.lock" : "Chart.lock";
	return text;
}

GPtrArray *helm_call_read_entries(struct engine *engine, GBytes *file,
				  GError **error)
{
	g_autoptr(GVariant) reply =
		engine_ask(engine, CALL_HELM_ENTRIES, wrap(file),
			   "a" HELM_REPOSITORY_TYPE, NULL, error);
	if (!reply)
		return NULL;

	GPtrArray *list = helm_repository_list_new();
	for (size_t i = 0; i < g_variant_n_children(reply); i++) {
		g_autoptr(GVariant) entry = g_variant_get_child_value(reply, i);

		g_ptr_array_add(list, helm_repository_from_variant(entry));
	}
	return list;
}

char *helm_call_add_entry(struct engine *engine, GBytes *file,
			  const struct helm_repository *entry, GError **error)
{
	GVariant *arguments =
		g_variant_new("(@ay@" HELM_REPOSITORY_TYPE ")", wrap(file),
			      helm_repository_to_variant(entry));
	g_autoptr(GVariant) reply =
		engine_ask(engine, CALL_HELM_ADD, arguments, "ay", NULL, error);

	return reply ? g_variant_dup_bytestring(reply, NULL) : NULL;
}

struct index_call {
	struct fetched_index *result;
	sem_t *done;
};

static void keep_index(GVariant *reply, int fd, const GError *error, void *data)
{
	g_autofree struct index_call *call = data;
	struct fetched_index *result = call->result;

	result->fd = fd;
	if (error)
		result->error = g_error_copy(error);
	else if (fd >= 0 && reply &&
		 g_variant_is_of_type(reply, G_VARIANT_TYPE("(aayx)")))
		g_variant_get(reply, "(^aayx)", &result->names,
			      &result->stale_since);
	else
		error_set(&result->error, CHARTFS_ERROR_CORRUPT,
			  "the worker handed over a malformed index");
	sem_post(call->done);
}

static void fetched_index_clear(void *data)
{
	struct fetched_index *index = data;

	fd_close(&index->fd);
	g_strfreev(index->names);
	g_clear_error(&index->error);
}

GArray *helm_call_fetch_indexes(struct engine *engine,
				const GPtrArray *requests)
{
	GArray *results =
		g_array_new(false, true, sizeof(struct fetched_index));
	sem_t done;

	g_array_set_clear_func(results, fetched_index_clear);
	g_array_set_size(results, requests->len);
	sem_init(&done, 0, 0);
	for (unsigned i = 0; i < requests->len; i++) {
		const struct index_call call = {
			&g_array_index(results, struct fetched_index, i), &done
		};

		engine_call(engine, CALL_HELM_INDEX,
			    request_to_variant(requests->pdata[i]), keep_index,
			    g_memdup2(&call, sizeof(call)));
	}
	for (unsigned i = 0; i < requests->len; i++)
		TEMP_FAILURE_RETRY(sem_wait(&done));
	sem_destroy(&done);
	return results;
}

void helm_choice_clear(struct helm_choice *choice)
{
	g_free(choice->version);
	g_free(choice->digest);
}

bool helm_call_select(struct engine *engine, const char *path,
		      const struct request *request, struct helm_choice *out,
		      GError **error)
{
	g_autoptr(GVariant) reply = engine_ask(
		engine, CALL_HELM_SELECT,
		g_variant_new("(^ayv)", path, request_to_variant(request)),
		"(ayayb)", NULL, error);
	if (!reply)
		return false;

	gboolean cache_differs;
	g_variant_get(reply, "(^ay^ayb)", &out->version, &out->digest,
		      &cache_differs);
	out->cache_differs = cache_differs;
	return true;
}

bool helm_call_log_in(struct engine *engine, const struct request *request,
		      GError **error)
{
	g_autoptr(GVariant) reply =
		engine_ask(engine, CALL_HELM_LOGIN, request_to_variant(request),
			   "()", NULL, error);

	return reply != NULL;
}
