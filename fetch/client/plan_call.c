#include "fetch/client/plan_call.h"

#include "base/config.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/git_config.h"
#include "base/path.h"
#include "fetch/protocol/snapshot.h"
#include "fetch/worker/formats/kustomization.h"
#include "fetch/worker/plan/helm.h"
#include "fetch/worker/plan/kustomize.h"
#include "fetch/worker/plan/local_chart.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* How long a plan lasts that rests on a config or on Helm's repositories. */
#define UNWATCHED_LIFETIME (2 * G_TIME_SPAN_SECOND)

/* Rounds beyond those that the depth of a file:// chart accounts for. */
#define SPARE_ROUNDS 64

#define CALL_TYPE "(ubay" SNAPSHOT_TYPE ")"
#define DECL_TYPE "(ayuaymaymaymvmvmaybmaymaymay)"
#define DECL_FORMAT "(^ayu^aym^aym^aymvmvm^aybm^aym^aym^ay)"
#define PACKAGE_TYPE "(ayayayay)"
#define VENDORED_TYPE "(ayayaybaybb)"
#define VENDORED_FORMAT "(^ay^ay^ayb^aybb)"
#define PLAN_TYPE "(maybbbbaaya" DECL_TYPE "a" VENDORED_TYPE ")"
#define PLAN_FORMAT "(m^aybbbb^aaya" DECL_TYPE "a" VENDORED_TYPE ")"

/* The worker's side. */

static GVariant *package_to_variant(const struct chart *chart)
{
	g_autoptr(GMappedFile) file =
		g_mapped_file_new_from_fd(chart->fd, false, NULL);
	if (!file)
		return NULL;

	const char *start =
		g_mapped_file_get_contents(file) + chart->archive.offset;
	return g_variant_new("(^ay^ay^ay@ay)", chart->name, chart->version,
			     chart->archive.name,
			     g_variant_new_fixed_array(G_VARIANT_TYPE_BYTE,
						       start,
						       chart->archive.size, 1));
}

static GVariant *plan_to_variant(const struct plan *plan, GError **error)
{
	g_autoptr(GVariantBuilder) decls =
		g_variant_builder_new(G_VARIANT_TYPE("a" DECL_TYPE));
	g_autoptr(GVariantBuilder) vendored_charts =
		g_variant_builder_new(G_VARIANT_TYPE("a" VENDORED_TYPE));

	for (unsigned i = 0; i < plan->decls->len; i++) {
		const struct chart_decl *decl = plan->decls->pdata[i];
		GVariant *package = NULL;

		if (decl->packaged &&
		    !(package = package_to_variant(decl->packaged)))
			return fail_errno_null(error, "cannot hand over %s",
					       decl->name);
		g_variant_builder_add(
			decls, DECL_FORMAT, decl->file, decl->line, decl->name,
			decl->repository, decl->version,
			decl->request ? request_to_variant(decl->request)
				      : NULL,
			package, decl->refusal, decl->invalid, decl->home,
			decl->path, decl->alias);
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
	return g_variant_new(PLAN_FORMAT, plan->refusal, plan->invalid,
			     plan->locked, plan->complete, plan->expires != 0,
			     plan->bases, decls, vendored_charts);
}

static void set_remote(struct plan *plan, struct snapshot *snapshot)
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
	}
}

static void refuse(struct plan *plan, const GError *error)
{
	plan->refusal = g_strdup(error->message);
	plan->invalid = !error_is(error, CHARTFS_ERROR_NOT_FOUND);
	plan->expires |= error_is(error, CHARTFS_ERROR_TOO_LARGE) ||
			 error_is(error, CHARTFS_ERROR_TIMEOUT) ||
			 error_is(error, CHARTFS_ERROR_IO);

	/* Claims are served one by one, and an invalid file declares none. */
	if (plan->kind == PLAN_KUSTOMIZE)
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
	if (!g_variant_is_of_type(arguments, G_VARIANT_TYPE(CALL_TYPE)))
		return fail_null(error, CHARTFS_ERROR_INVALID,
				 "malformed call for a plan");

	unsigned kind;
	gboolean for_owner;
	const char *directory;
	g_autoptr(GVariant) results = NULL;
	g_variant_get(arguments, "(ub^&ay@" SNAPSHOT_TYPE ")", &kind,
		      &for_owner, &directory, &results);

	struct job own = *job;
	own.for_owner = for_owner;

	g_autoptr(snapshot_t) snapshot = snapshot_from_variant(results);
	g_autoptr(plan_t) plan = plan_new(kind, directory);
	g_autoptr(GError) refusal = NULL;
	if (kind == PLAN_HELM ? !plan_helm(plan, snapshot, &own, &refusal)
			      : !plan_kustomize(plan, snapshot,
						&job->config->limits, &refusal))
		refuse(plan, refusal);
	set_remote(plan, snapshot);

	return snapshot_is_whole(snapshot) ? plan_to_variant(plan, error)
					   : snapshot_queries(snapshot);
}

/* The parent's side, which does not take the worker's word for paths. */

static bool is_tree_path(const char *path)
{
	if (!path)
		return true;

	g_autofree char *clean = worktree_join("/", "", path);
	return g_strcmp0(clean, path) == 0;
}

static struct chart *package_from_variant(GVariant *value, GError **error)
{
	if (!g_variant_is_of_type(value, G_VARIANT_TYPE(PACKAGE_TYPE)))
		return fail_null(error, CHARTFS_ERROR_CORRUPT,
				 "the worker sent a malformed chart");

	const char *name, *version, *file;
	g_autoptr(GVariant) archive = NULL;
	g_variant_get(value, "(^&ay^&ay^&ay@ay)", &name, &version, &file,
		      &archive);

	g_autoptr(GBytes) bytes = g_variant_get_data_as_bytes(archive);
	return chart_new_packed(name, version, file, bytes, error);
}

static bool read_decl(struct plan *plan, GVariant *value, GError **error)
{
	struct chart_decl *decl = plan_add_decl(plan, NULL, 0, NULL);
	g_autoptr(GVariant) request = NULL;
	g_autoptr(GVariant) package = NULL;
	gboolean invalid;

	g_variant_get(value, DECL_FORMAT, &decl->file, &decl->line, &decl->name,
		      &decl->repository, &decl->version, &request, &package,
		      &decl->refusal, &invalid, &decl->home, &decl->path,
		      &decl->alias);
	decl->invalid = invalid;
	decl->request = request ? request_from_variant(request) : NULL;
	if ((request && (!decl->request || !decl->request->repository)) ||
	    !is_tree_path(decl->home) || !is_tree_path(decl->path) ||
	    !is_tree_path(decl->alias))
		return fail(error, CHARTFS_ERROR_CORRUPT,
			    "the worker sent a malformed claim");

	decl->packaged = package ? package_from_variant(package, error) : NULL;
	return !package || decl->packaged;
}

static bool read_vendored(struct plan *plan, GVariant *value, GError **error)
{
	struct vendored_chart *vendored = plan_add_vendored(plan, NULL);
	g_autofree char *digest = NULL;
	gboolean unpacked, current, downloaded;

	g_variant_get(value, VENDORED_FORMAT, &vendored->file, &vendored->name,
		      &vendored->version, &unpacked, &digest, &current,
		      &downloaded);
	vendored->unpacked = unpacked;
	vendored->current = current;
	vendored->downloaded = downloaded;
	if (strchr(vendored->file, '/'))
		return fail(error, CHARTFS_ERROR_CORRUPT,
			    "the worker sent a malformed file name");
	return digest_parse(digest, &vendored->digest, error);
}

static bool read_each(struct plan *plan, GVariantIter *values,
		      bool (*read)(struct plan *, GVariant *, GError **),
		      GError **error)
{
	for (;;) {
		g_autoptr(GVariant) value = g_variant_iter_next_value(values);

		if (!value)
			return true;
		if (!read(plan, value, error))
			return false;
	}
}

/* Done here, it spares each of a build's many plain overlays a round. */
static void resolve_bases(struct plan *plan, const struct worktree *tree,
			  char **candidates)
{
	g_auto(visit_t) visit = worktree_visit(tree);
	g_autoptr(GStrvBuilder) bases = g_strv_builder_new();

	for (char **next = candidates; *next && !visit.refused; next++) {
		g_autofree char *path = NULL;
		autofd int fd = worktree_open(tree, *next, &path);
		struct stat st;

		if (fd >= 0 && fstat(fd, &st) == 0 && S_ISDIR(st.st_mode))
			g_strv_builder_add(bases, path);
	}
	g_strfreev(plan->bases);
	plan->bases = g_strv_builder_end(bases);
}

static bool read_plan(struct plan *plan, const struct worktree *tree,
		      GVariant *value, GError **error)
{
	g_auto(GStrv) bases = NULL;
	g_autoptr(GVariantIter) decls = NULL;
	g_autoptr(GVariantIter) vendored_charts = NULL;
	gboolean invalid, locked, complete, unwatched;

	g_variant_get(value, PLAN_FORMAT, &plan->refusal, &invalid, &locked,
		      &complete, &unwatched, &bases, &decls, &vendored_charts);
	plan->invalid = invalid;
	plan->locked = locked;
	plan->complete = complete;
	if (unwatched)
		plan->expires = g_get_monotonic_time() + UNWATCHED_LIFETIME;
	resolve_bases(plan, tree, bases);
	snapshot_seal(plan->snapshot);
	return read_each(plan, decls, read_decl, error) &&
	       read_each(plan, vendored_charts, read_vendored, error);
}

/* What the worker is sure to ask first. */
static void take_manifests(const struct plan *plan, const struct worktree *tree)
{
	const char *const *name = plan->kind == PLAN_HELM
					  ? local_chart_manifests
					  : kustomization_names;

	for (; *name; name++) {
		g_autofree char *path = path_child(plan->directory, *name);

		snapshot_take(plan->snapshot, tree, ASK_MANIFEST, path);
	}
}

struct plan *planner_converse(const struct planner_peer *peer,
			      const struct worktree *tree,
			      const char *directory, enum plan_kind kind,
			      GError **error)
{
	g_autoptr(plan_t) plan = plan_new(kind, directory);
	uint64_t rounds = 2 * peer->limits->path_depth + SPARE_ROUNDS;

	plan->snapshot = snapshot_new(tree->path, peer->limits);
	take_manifests(plan, tree);
	while (rounds--) {
		g_autoptr(GVariant) arguments = g_variant_ref_sink(
			g_variant_new("(ub^ay@" SNAPSHOT_TYPE ")", kind,
				      tree->uid == geteuid(), directory,
				      snapshot_to_variant(plan->snapshot)));
		g_autoptr(GVariant) reply =
			peer->call(peer->data, arguments, error);

		if (!reply)
			return NULL;
		if (g_variant_is_of_type(reply, G_VARIANT_TYPE(PLAN_TYPE)))
			return read_plan(plan, tree, reply, error)
				       ? g_steal_pointer(&plan)
				       : NULL;
		if (!g_variant_is_of_type(reply,
					  G_VARIANT_TYPE(QUERIES_TYPE)) ||
		    !snapshot_take_all(plan->snapshot, tree, reply))
			break;
	}
	return fail_null(error, CHARTFS_ERROR_CORRUPT,
			 "the worker reached no plan for %s", directory);
}

static GVariant *call_worker(void *engine, GVariant *arguments, GError **error)
{
	return engine_call_sync(engine, CALL_PLAN, arguments, NULL, error);
}

struct plan *plan_call(struct engine *engine, const struct worktree *tree,
		       const char *directory, enum plan_kind kind,
		       GError **error)
{
	g_autoptr(config_t) config = engine_config(engine);
	const struct planner_peer peer = { call_worker, engine,
					   &config->limits };

	return planner_converse(&peer, tree, directory, kind, error);
}
