#include "cli/helm/hard_refresh.h"

#include "base/argocd_env.h"
#include "base/log.h"
#include "base/url.h"
#include "index/timestamps.h"

/* More than the applications of one repo-server, times their charts. */
#define MAX_RENDERS 16384

static int64_t note(struct engine *engine, struct digest key)
{
	g_autoptr(cache_t) cache = cache_open(engine_cache_path(engine), NULL);
	g_autoptr(GError) error = NULL;
	if (!cache)
		return 0;

	bool is_repeat = timestamp_get(cache, TIMESTAMPS_RENDER, &key) != 0;
	if (!timestamp_touch(cache, TIMESTAMPS_RENDER, &key, &error))
		log_debug("%s", error->message);
	if (is_repeat)
		return g_get_real_time();
	timestamps_trim(cache, TIMESTAMPS_RENDER, MAX_RENDERS);
	return 0;
}

int64_t hard_refresh_note_pull(struct engine *engine,
			       const struct request *request)
{
	g_auto(GStrv) environment = g_get_environ();
	g_autofree char *render = argocd_env_render(environment);
	if (!render && !argocd_env_is_for_helm(environment))
		return 0;

	g_autofree char *url = url_redact(request->repository);
	return note(engine, cache_key("pull", render ?: "", url, request->name,
				      request->version ?: "", NULL));
}

int64_t hard_refresh_note_build(struct engine *engine,
				const struct worktree *tree, const char *chart)
{
	g_auto(GStrv) environment = g_get_environ();
	g_autofree char *render = argocd_env_render(environment);

	if (!render && argocd_env_is_for_helm(environment))
		render = worktree_read_head(tree);
	return render ? note(engine, cache_key("build", render, chart, NULL))
		      : 0;
}
