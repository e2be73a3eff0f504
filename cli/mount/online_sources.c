#include "cli/mount/online_sources.h"

#include "base/url.h"
#include "cli/git/user.h"
#include "fetch/client/scan.h"
#include "fetch/protocol/advice.h"

#include <string.h>

struct search {
	struct report *report;
	struct config *config;
	GPtrArray *sources;
	GHashTable *seen; /* keys of sources, and texts already reported */
	bool found_any;	  /* under the current operand */
};

static void online_source_free(void *data)
{
	struct online_source *source = data;

	g_free(source->name);
	request_free(source->request);
	g_clear_pointer(&source->user, git_user_free);
	g_free(source);
}

static bool is_new(struct search *search, const char *key)
{
	search->found_any = true;
	return g_hash_table_add(search->seen, g_strdup(key));
}

/* Takes request. */
static struct online_source *add_source(struct search *search,
					struct request *request)
{
	struct online_source *source = g_new0(struct online_source, 1);

	source->name = advice_source(request->repository);
	source->request = request;
	g_ptr_array_add(search->sources, source);
	return source;
}

/* Requests with equal keys go to one place with one credential. */
static char *key_of(const struct search *search, const struct request *request)
{
	const char *repository = request->repository;
	g_autofree char *source = advice_source(repository);
	g_autofree char *address =
		url_kind(repository) == URL_OCI
			? g_build_path("/", source, request->name, NULL)
			: g_strdup(source);
	g_autoptr(url_t) url = url_parse(repository, NULL);
	bool may_hold_token = url && url_kind(repository) == URL_HELM;

	return g_strjoin("\n", "chart", source,
			 config_source(search->config, address)->url ?: "",
			 url && url->user ? url->user : "",
			 url && url->password ? url->password : "",
			 may_hold_token && url->query ? url->query : "",
			 request->remote ?: "", NULL);
}

static void report_refusal(struct search *search, const char *text,
			   bool invalid)
{
	if (!is_new(search, text))
		return;
	if (invalid)
		found_error(search->report, "correct the manifest", "%s", text);
	else
		found_warning(
			search->report,
			"this is left to helm; \"chartfs explain\" says more",
			"%s", text);
}

static void add_decl(struct search *search, const struct scanned_dir *dir,
		     const struct chart_decl *decl)
{
	if (decl->request) {
		g_autofree char *key = key_of(search, decl->request);

		if (is_new(search, key))
			add_source(search, request_copy(decl->request));
	} else if ((decl->repository || decl->refusal) && !decl->packaged &&
		   !dir->plan->invalid) {
		g_autofree char *file =
			g_build_filename(dir->tree->path, decl->file, NULL);
		g_autofree char *text = g_strdup_printf(
			"%s:%u: %s is not tried: %s", file, decl->line,
			decl->repository ?: *decl->name ? decl->name : "a chart",
			decl->refusal ?: dir->plan->refusal ?: "it is not fetched");

		report_refusal(search, text, decl->invalid);
	}
}

/* Flux runs no git of the user's, so no rule has to send it through chartfs. */
static void add_remote_base(struct search *search,
			    const struct remote_base *base, bool needs_rule)
{
	if (!base->ref || !is_new(search, base->remote))
		return;

	bool uses_cache;
	g_autofree char *url = git_user_rewrite(base->remote, &uses_cache);
	if (needs_rule && !uses_cache) {
		g_autofree char *name = advice_source(base->remote);

		found_warning(search->report, GIT_REWRITE_FIX,
			      "%s is not tried: no insteadOf rule sends this "
			      "remote base through chartfs",
			      name);
		return;
	}

	struct git_user *user = git_user_new(url);
	struct request *request = request_copy(user->request);
	request->repository = g_strdup(url);
	request->version = g_strdup(base->ref);
	add_source(search, request)->user = user;
}

static void add_directory(struct search *search, const struct scanned_dir *dir)
{
	const struct plan *plan = dir->plan;

	if (plan->invalid)
		report_refusal(search, plan->refusal, true);
	for (unsigned i = 0; i < plan->decls->len; i++)
		add_decl(search, dir, plan->decls->pdata[i]);
	for (unsigned i = 0; i < plan->remote_bases->len; i++)
		add_remote_base(search, plan->remote_bases->pdata[i],
				plan->kind == PLAN_KUSTOMIZE);
}

static void add_operand(struct search *search, struct engine *engine,
			char *path)
{
	g_autoptr(GError) error = NULL;
	g_autoptr(scan_t) scan =
		scan_new(engine, (char *[]){ path, NULL }, SCAN_ALL, &error);
	const char *fix =
		"name a manifest, or a directory that has one; chartfs reads " SCAN_SUBJECTS;
	if (!scan) {
		found_error(search->report, fix, "%s", error->message);
		return;
	}

	search->found_any = false;
	for (unsigned i = 0; i < scan->dirs->len; i++)
		add_directory(search, scan->dirs->pdata[i]);
	if (!search->found_any)
		found_warning(search->report, fix, "%s declares no source",
			      path);
}

GPtrArray *online_sources_find(struct report *report, struct engine *engine)
{
	g_autoptr(config_t) config = engine_config(engine);
	g_autoptr(GHashTable) seen =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	struct search search = {
		.report = report,
		.config = config,
		.sources = g_ptr_array_new_with_free_func(online_source_free),
		.seen = seen,
	};

	for (char **path = report->options->operands; *path; path++)
		add_operand(&search, engine, *path);
	return search.sources;
}
