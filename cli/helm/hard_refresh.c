#include "cli/helm/hard_refresh.h"

#include "base/argocd_env.h"
#include "base/log.h"
#include "base/text.h"
#include "base/url.h"
#include "index/timestamps.h"

#include <unistd.h>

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

static bool is_run_by_helmfile(void)
{
	g_autofree char *path = g_strdup_printf("/proc/%d/comm", getppid());
	g_autofree char *name = text_read(path, NULL);

	return name && g_str_has_prefix(name, "helmfile");
}

static bool asks_origin(const struct helm_args *args)
{
	return args->force_update ||
	       args->command & (HELM_REPO_UPDATE | HELM_DEPENDENCY_UPDATE |
				HELM_REGISTRY_LOGIN);
}

static void append_word(GString *text, const char *word)
{
	g_autofree char *shown = word && url_kind(word) != URL_UNSUPPORTED
					 ? url_redact(word)
					 : g_strdup(word);

	g_string_append_printf(text, "\n%s", shown ?: "");
}

/* Tells one render's commands apart, and holds no secret. */
static char *describe(const struct helm_args *args)
{
	GString *text = g_string_new(NULL);

	g_string_append_printf(text, "%d", args->command);
	append_word(text, args->repo);
	append_word(text, args->version);
	append_word(text, args->namespace);
	for (unsigned i = 0; i < args->operands->len; i++)
		append_word(text, args->operands->pdata[i]);
	return g_string_free(text, false);
}

int64_t hard_refresh_note_command(struct engine *engine,
				  const struct helm_args *args)
{
	g_auto(GStrv) environment = g_get_environ();
	g_autofree char *render = argocd_env_render(environment);

	if (render) {
		g_autofree char *command = describe(args);

		return note(engine,
			    cache_key("command", render, command, NULL));
	}
	return asks_origin(args) && !argocd_env_is_for_helm(environment) &&
			       !is_run_by_helmfile()
		       ? g_get_real_time()
		       : 0;
}
