#include "fetch/client/plan_call.h"

#include "base/config.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/timing.h"
#include "fetch/client/fsuid.h"
#include "fetch/client/snapshot_read.h"
#include "fetch/protocol/lockfile_path.h"

#include <string.h>
#include <sys/stat.h>

/* Calls allowed for one plan, besides two per level of a file:// chart. */
#define SPARE_ROUNDS 64

/* The worker reads untrusted input, so the paths it sends are checked. */
static bool is_tree_path(const char *path)
{
	if (!path)
		return true;

	g_autofree char *clean = path_in_tree("/", "", path);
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

static bool read_decl(struct plan *plan, GVariantIter *values, GError **error)
{
	struct chart_decl *decl = plan_add_decl(plan, NULL, 0, NULL);
	g_autoptr(GVariant) request = NULL;
	g_autoptr(GVariant) package = NULL;
	gboolean invalid, stable_only, locked, any_artifact, is_index;

	g_variant_iter_next(values, DECL_FORMAT, &decl->file, &decl->line,
			    &decl->name, &decl->repository, &decl->version,
			    &request, &package, &decl->refusal, &invalid,
			    &decl->home, &decl->path, &decl->alias,
			    &stable_only, &locked, &any_artifact, &is_index);
	decl->is_index = is_index;
	decl->locked = locked;
	decl->any_artifact = any_artifact;
	decl->stable_only = stable_only;
	decl->invalid = invalid;
	decl->request = request ? request_from_variant(request) : NULL;
	if ((request && (!decl->request || !decl->request->repository)) ||
	    (is_index && !request) || !is_tree_path(decl->home) ||
	    !is_tree_path(decl->path) || !is_tree_path(decl->alias))
		return fail(error, CHARTFS_ERROR_CORRUPT,
			    "the worker sent a malformed declaration");

	decl->packaged = package ? package_from_variant(package, error) : NULL;
	return !package || decl->packaged;
}

static void separate_indexes(struct plan *plan)
{
	for (unsigned i = 0; i < plan->decls->len;) {
		const struct chart_decl *decl = plan->decls->pdata[i];

		if (decl->is_index)
			g_ptr_array_add(plan->indexes, g_ptr_array_steal_index(
							       plan->decls, i));
		else
			i++;
	}
}

static bool read_vendored(struct plan *plan, GVariantIter *values,
			  GError **error)
{
	struct vendored_chart *vendored = plan_add_vendored(plan, NULL);
	g_autofree char *digest = NULL;
	gboolean unpacked, current, downloaded;

	g_variant_iter_next(values, VENDORED_FORMAT, &vendored->file,
			    &vendored->name, &vendored->version, &unpacked,
			    &digest, &current, &downloaded);
	vendored->unpacked = unpacked;
	vendored->current = current;
	vendored->downloaded = downloaded;
	if (strchr(vendored->file, '/'))
		return fail(error, CHARTFS_ERROR_CORRUPT,
			    "the worker sent a malformed file name");
	return digest_parse(digest, &vendored->digest, error);
}

static void read_remote_base(struct plan *plan, GVariantIter *values)
{
	struct remote_base *base = remote_base_new(NULL, NULL, NULL);
	gboolean submodules, may_be_file;

	g_variant_iter_next(values, REMOTE_BASE_FORMAT, &base->file,
			    &base->line, &base->remote, &base->ref, &base->path,
			    &submodules, &may_be_file);
	base->submodules = submodules;
	base->may_be_file = may_be_file;
	g_ptr_array_add(plan->remote_bases, base);
}

/* Resolving bases here saves a call to the worker for every plain overlay. */
static void resolve_bases(struct plan *plan, const struct worktree *tree,
			  char **candidates)
{
	g_auto(fsuid_t) as_caller = fsuid_read_as(tree->uid, tree->gid);
	g_autoptr(GStrvBuilder) bases = g_strv_builder_new();
	g_autoptr(GStrvBuilder) files = g_strv_builder_new();

	for (char **next = candidates; *next && !as_caller.failed; next++) {
		g_autofree char *path = NULL;
		autofd int fd = worktree_open(tree, *next, &path);
		struct stat st;

		if (fd >= 0 && fstat(fd, &st) == 0)
			g_strv_builder_add(S_ISDIR(st.st_mode) ? bases : files,
					   path);
	}
	g_strfreev(plan->bases);
	plan->bases = g_strv_builder_end(bases);
	g_strfreev(plan->resource_files);
	plan->resource_files = g_strv_builder_end(files);
}

static bool read_plan(struct plan *plan, const struct worktree *tree,
		      GVariant *value, GError **error)
{
	g_auto(GStrv) bases = NULL;
	g_autoptr(GVariantIter) remote_bases = NULL;
	g_autoptr(GVariantIter) decls = NULL;
	g_autoptr(GVariantIter) vendored_charts = NULL;
	gboolean invalid, locked, enclosed, complete, named, unwatched;

	g_variant_get(value, PLAN_FORMAT, &plan->refusal, &plan->lock_fault,
		      &invalid, &locked, &enclosed, &complete, &named,
		      &unwatched, &bases, &remote_bases, &decls,
		      &vendored_charts);
	plan->invalid = invalid;
	plan->locked = locked;
	plan->enclosed = enclosed;
	plan->complete = complete;
	plan->names_repositories = named;
	if (unwatched)
		plan->expires =
			g_get_monotonic_time() + UNWATCHED_PLAN_LIFETIME;
	resolve_bases(plan, tree, bases);
	snapshot_seal(plan->snapshot);
	while (plan->remote_bases->len <
	       g_variant_iter_n_children(remote_bases))
		read_remote_base(plan, remote_bases);
	while (plan->decls->len < g_variant_iter_n_children(decls))
		if (!read_decl(plan, decls, error))
			return false;
	separate_indexes(plan);
	while (plan->vendored_charts->len <
	       g_variant_iter_n_children(vendored_charts))
		if (!read_vendored(plan, vendored_charts, error))
			return false;
	return true;
}

/* Reads the files that the planner is sure to ask for. */
static void take_manifests(const struct plan *plan, const struct worktree *tree)
{
	for (const char *const *name = manifest_kinds[plan->kind].files;
	     name && *name; name++) {
		g_autofree char *path = path_child(plan->directory, *name);

		snapshot_take(plan->snapshot, tree, ASK_MANIFEST, path);
	}
}

/* What a plan is made for, beside its kind and directory. */
struct inputs {
	char **repositories;
	const char *project;
	char *const *files;
	char *const *sources;
};

static void take_files(const struct plan *plan, const struct worktree *tree,
		       char *const *files)
{
	for (; *files; files++)
		snapshot_take(plan->snapshot, tree, ASK_MANIFEST, *files);
}

static struct plan *make_plan(struct engine *engine,
			      const struct worktree *tree,
			      const char *directory, enum plan_kind kind,
			      const struct inputs *inputs, GError **error)
{
	g_autoptr(config_t) config = engine_config(engine);
	g_autoptr(plan_t) plan = plan_new(kind, directory);
	uint64_t rounds = 2 * config->limits.path_depth + SPARE_ROUNDS;

	plan->snapshot = snapshot_new(tree->path, &config->limits);
	take_manifests(plan, tree);
	/* With these at hand, most lists of files need one call. */
	if (manifest_kinds[kind].markers) {
		snapshot_take(plan->snapshot, tree, ASK_GIT_CONFIG, "");
		snapshot_take(plan->snapshot, tree, ASK_TYPE, ".git");
		snapshot_take(plan->snapshot, tree, ASK_MANIFEST,
			      LOCKFILE_NAME);
		take_files(plan, tree, inputs->files);
		take_files(plan, tree, inputs->sources);
	}
	while (rounds--) {
		g_autoptr(GVariant) arguments =
			g_variant_ref_sink(g_variant_new(
				"(um^aaym^ay^ay^aay^aay@" SNAPSHOT_TYPE ")",
				kind, inputs->repositories, inputs->project,
				directory, inputs->files, inputs->sources,
				snapshot_to_variant(plan->snapshot)));
		g_autoptr(GVariant) reply = engine_ask(
			engine, *inputs->files ? CALL_PLAN_FILES : CALL_PLAN,
			arguments, "*", NULL, error);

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

struct plan *plan_call(struct engine *engine, const struct worktree *tree,
		       const char *directory, enum plan_kind kind,
		       char **repositories, const char *project, GError **error)
{
	char *const none[] = { NULL };
	const struct inputs inputs = { repositories, project, none, none };

	return make_plan(engine, tree, directory, kind, &inputs, error);
}

struct plan *plan_call_files(struct engine *engine, const struct worktree *tree,
			     enum plan_kind kind, char *const *files,
			     char *const *sources, const char *project,
			     GError **error)
{
	const struct inputs inputs = { NULL, project, files, sources };

	return make_plan(engine, tree, "", kind, &inputs, error);
}

bool plan_is_current(const struct plan *plan, const struct worktree *tree)
{
	if (plan->expires && g_get_monotonic_time() > plan->expires)
		return false;
	return snapshot_is_current(plan->snapshot, tree);
}
