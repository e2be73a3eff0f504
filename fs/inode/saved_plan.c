#include "fs/inode/saved_plan.h"

#define REQUEST_FORMAT "(m^aym^aym^ayubm^aym^aym^ayb)"
#define DECL_FORMAT "(^ayu^aym^aybm@" SAVED_REQUEST_TYPE "m@" CHART_TYPE ")"

static GVariant *save_request(const struct request *request)
{
	return g_variant_new(REQUEST_FORMAT, request->repository, request->name,
			     request->version, request->selection,
			     request->devel, request->remote,
			     request->lock.entry, request->lock.fault,
			     request->lock.is_missing);
}

static struct request *read_request(GVariant *saved)
{
	struct request *request = g_new0(struct request, 1);
	uint32_t selection;
	gboolean devel, is_missing;

	g_variant_get(saved, REQUEST_FORMAT, &request->repository,
		      &request->name, &request->version, &selection, &devel,
		      &request->remote, &request->lock.entry,
		      &request->lock.fault, &is_missing);
	request->lock.is_missing = is_missing;
	request->selection = selection;
	request->devel = devel;
	return request;
}

static GVariant *save_decl(const struct chart_decl *decl)
{
	return g_variant_new(DECL_FORMAT, decl->file, decl->line, decl->name,
			     decl->refusal, decl->stable_only,
			     decl->request ? save_request(decl->request) : NULL,
			     decl->packaged ? chart_to_variant(decl->packaged)
					    : NULL);
}

static void read_decl(struct plan *plan, GVariantIter *decls)
{
	struct chart_decl *decl = plan_add_decl(plan, NULL, 0, NULL);
	g_autoptr(GVariant) request = NULL;
	g_autoptr(GVariant) packaged = NULL;
	gboolean stable_only;

	g_variant_iter_next(decls, DECL_FORMAT, &decl->file, &decl->line,
			    &decl->name, &decl->refusal, &stable_only, &request,
			    &packaged);
	decl->stable_only = stable_only;
	decl->request = request ? read_request(request) : NULL;
	decl->packaged = packaged ? chart_from_variant(packaged, -1) : NULL;
}

GVariant *saved_plan_new(const struct plan *plan, const struct chart_decl *only)
{
	GVariantBuilder decls, files;

	g_variant_builder_init(&decls, G_VARIANT_TYPE("a" SAVED_DECL_TYPE));
	for (unsigned i = 0; i < plan->decls->len; i++)
		if (!only || only == plan->decls->pdata[i])
			g_variant_builder_add_value(
				&decls, save_decl(plan->decls->pdata[i]));

	g_variant_builder_init(&files, G_VARIANT_TYPE("a(ayayb)"));
	for (unsigned i = 0; i < plan->vendored_charts->len; i++) {
		const struct vendored_chart *vendored =
			plan->vendored_charts->pdata[i];

		g_variant_builder_add(&files, "(^ay^ayb)", vendored->file,
				      digest_hex(&vendored->digest).text,
				      vendored->downloaded);
	}
	return g_variant_new(SAVED_PLAN_TYPE, plan->kind, plan->complete,
			     &decls, &files);
}

struct plan *saved_plan_read(GVariant *saved)
{
	g_autoptr(GVariantIter) decls = NULL;
	g_autoptr(GVariantIter) files = NULL;
	uint32_t kind;
	gboolean complete, downloaded;
	const char *file, *digest;

	g_variant_get(saved, SAVED_PLAN_TYPE, &kind, &complete, &decls, &files);
	struct plan *plan = plan_new(kind, "");
	plan->complete = complete;
	while (plan->decls->len < g_variant_iter_n_children(decls))
		read_decl(plan, decls);
	while (g_variant_iter_next(files, "(^&ay^&ayb)", &file, &digest,
				   &downloaded)) {
		struct vendored_chart *vendored = plan_add_vendored(plan, file);

		digest_parse(digest, &vendored->digest, NULL);
		vendored->downloaded = downloaded;
	}
	return plan;
}
