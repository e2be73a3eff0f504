/* Answers CALL_PLAN: runs the planner of a manifest kind on a snapshot. */
#include "fetch/worker/serve.h"

#include "base/error.h"
#include "base/git_config.h"
#include "fetch/worker/plan/plan_lock.h"
#include "fetch/worker/plan/planner.h"

#define KIND_FUNCTION(constant, function, ...) [constant] = (function),
static planner *const planners[] = { MANIFEST_KINDS(KIND_FUNCTION) };

static GVariant *package_to_variant(const struct chart *chart)
{
	return g_variant_new("(^ay^ay^ay@ay)", chart->name, chart->version,
			     chart->archive.name,
			     g_variant_new_from_bytes(G_VARIANT_TYPE_BYTESTRING,
						      chart->packed, true));
}

static GVariant *plan_to_variant(const struct plan *plan)
{
	g_autoptr(GVariantBuilder) decls =
		g_variant_builder_new(G_VARIANT_TYPE("a" DECL_TYPE));
	g_autoptr(GVariantBuilder) vendored_charts =
		g_variant_builder_new(G_VARIANT_TYPE("a" VENDORED_TYPE));
	g_autoptr(GVariantBuilder) remote_bases =
		g_variant_builder_new(G_VARIANT_TYPE("a" REMOTE_BASE_TYPE));

	for (unsigned i = 0; i < plan->remote_bases->len; i++) {
		const struct remote_base *base = plan->remote_bases->pdata[i];

		g_variant_builder_add(remote_bases, REMOTE_BASE_FORMAT,
				      base->file, base->line, base->remote,
				      base->ref, base->path, base->submodules,
				      base->may_be_file);
	}
	for (unsigned i = 0; i < plan->decls->len; i++) {
		const struct chart_decl *decl = plan->decls->pdata[i];
		GVariant *package = decl->packaged
					    ? package_to_variant(decl->packaged)
					    : NULL;

		g_variant_builder_add(
			decls, DECL_FORMAT, decl->file, decl->line, decl->name,
			decl->repository, decl->version,
			decl->request ? request_to_variant(decl->request)
				      : NULL,
			package, decl->refusal, decl->invalid, decl->home,
			decl->path, decl->alias, decl->stable_only,
			decl->locked, decl->any_artifact, decl->is_index);
	}
	for (unsigned i = 0; i < plan->vendored_charts->len; i++) {
		const struct vendored_chart *vendored =
			plan->vendored_charts->pdata[i];

		g_variant_builder_add(vendored_charts, VENDORED_FORMAT,
				      vendored->file, vendored->name,
				      vendored->version, vendored->unpacked,
				      digest_hex(&vendored->digest).text,
				      vendored->current, vendored->downloaded);
	}
	return g_variant_new(PLAN_FORMAT, plan->refusal, plan->lock_fault,
			     plan->invalid, plan->locked, plan->enclosed,
			     plan->complete, plan->names_repositories,
			     plan->expires != 0, plan->bases, remote_bases,
			     decls, vendored_charts);
}

/* Gives each request what "for" and "for-project" are compared with. */
static void set_requester(struct plan *plan, struct snapshot *snapshot,
			  const char *project)
{
	const struct file_result *config = NULL;
	g_autofree char *remote = NULL;

	for (unsigned i = 0; i < plan->decls->len; i++) {
		const struct chart_decl *decl = plan->decls->pdata[i];

		if (!decl->request)
			continue;
		if (!config) {
			config = snapshot_ask(snapshot, ASK_GIT_CONFIG, "");
			if (config->type == FILE_REGULAR)
				remote = git_config_remote(config->bytes);
		}
		decl->request->remote = g_strdup(remote);
		decl->request->project = g_strdup(project);
	}
}

static void refuse(struct plan *plan, const GError *error)
{
	plan->refusal = g_strdup(error->message);
	plan->invalid = !error_is(error, CHARTFS_ERROR_NOT_FOUND);
	/* These can pass without a change to any file. */
	plan->expires |= error_is(error, CHARTFS_ERROR_TOO_LARGE) ||
			 error_is(error, CHARTFS_ERROR_TIMEOUT) ||
			 error_is(error, CHARTFS_ERROR_IO);

	/* Where charts are served one by one, an invalid file declares none. */
	if (plan_layout(plan) != LAYOUT_ARCHIVES)
		g_ptr_array_set_size(plan->decls, 0);
	for (unsigned i = 0; i < plan->decls->len && !plan->complete; i++) {
		struct chart_decl *decl = plan->decls->pdata[i];

		g_clear_pointer(&decl->request, request_free);
		g_clear_pointer(&decl->packaged, chart_unref);
	}
}

GVariant *serve_plan(const struct job *job, GVariant *arguments,
		     G_GNUC_UNUSED int *fd, GError **error)
{
	if (!g_variant_is_of_type(arguments, G_VARIANT_TYPE(PLAN_CALL_TYPE)))
		return fail_null(error, CHARTFS_ERROR_INVALID,
				 "malformed call for a plan");

	unsigned kind;
	g_auto(GStrv) repositories = NULL;
	g_autofree char *project = NULL;
	const char *directory;
	g_auto(GStrv) files = NULL;
	g_auto(GStrv) sources = NULL;
	g_autoptr(GVariant) results = NULL;
	g_variant_get(arguments, "(um^aaym^ay^&ay^aay^aay@" SNAPSHOT_TYPE ")",
		      &kind, &repositories, &project, &directory, &files,
		      &sources, &results);
	if (kind >= PLAN_KIND_COUNT)
		return fail_null(error, CHARTFS_ERROR_INVALID,
				 "unknown kind of manifest");

	struct job own = *job;
	own.repositories = repositories;
	own.project = project;

	g_autoptr(snapshot_t) snapshot = snapshot_from_variant(results);
	g_autoptr(plan_t) plan = plan_new(kind, directory);
	g_autoptr(GError) refusal = NULL;
	plan->files = g_steal_pointer(&files);
	plan->sources = g_steal_pointer(&sources);
	if (!planners[kind](plan, snapshot, &own, &refusal))
		refuse(plan, refusal);
	set_requester(plan, snapshot, project);
	plan_lock_apply(plan, snapshot, &own);

	return snapshot_is_complete(snapshot) ? plan_to_variant(plan)
					      : snapshot_queries(snapshot);
}
