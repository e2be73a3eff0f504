/* Plans the charts of a kustomization and of the generators that it names. */
#include "fetch/worker/plan/planner.h"

#include "base/config.h"
#include "base/error.h"
#include "base/path.h"
#include "base/url.h"
#include "base/version.h"
#include "fetch/worker/formats/kustomization.h"

#include <inttypes.h>
#include <string.h>

/* The longest chain of generator directories that name one another. */
#define MAX_NESTING 16

struct planning {
	struct plan *plan;
	struct snapshot *snapshot;
	const struct limits *limits;
	uint64_t visited; /* generator files and directories */
	bool partial;	  /* some generator's charts cannot be known */
};

/* Where a chart's declaration comes from. */
struct context {
	const char *file;
	unsigned line;	     /* of inline text; else 0 */
	const char *refusal; /* why its charts are not served, or NULL */
	unsigned depth;
};

/* Sets *file to the kustomization's path. */
static struct kustomization *load(const struct planning *planning,
				  const char *directory, char **file,
				  GError **error)
{
	const struct file_result *found = NULL;

	for (const char *const *name = kustomization_names; *name; name++) {
		g_autofree char *path = path_child(directory, *name);
		const struct file_result *result =
			snapshot_ask(planning->snapshot, ASK_MANIFEST, path);

		if (result->type == FILE_MISSING ||
		    result->type == FILE_DIRECTORY)
			continue;
		if (found)
			return fail_null(
				error, CHARTFS_ERROR_INVALID,
				"%s and %s: kustomize allows only one of them",
				*file, *name);
		found = result;
		*file = g_steal_pointer(&path);
	}

	if (!found)
		return fail_null(error, CHARTFS_ERROR_NOT_FOUND,
				 "%s has no kustomization",
				 *directory ? directory : ".");
	if (!file_result_expect(found, FILE_REGULAR, *file, error))
		return NULL;
	return kustomization_parse(*file, found->bytes, planning->limits,
				   error);
}

static bool is_in_git_dir(const char *path)
{
	g_autofree char *padded = g_strconcat("/", path, "/", NULL);

	return strstr(padded, "/.git/");
}

static char *resolve_home(const struct planning *planning, const char *home,
			  GError **error)
{
	g_autofree char *path = snapshot_join(planning->snapshot,
					      planning->plan->directory, home);
	if (!path)
		return fail_null(error, CHARTFS_ERROR_DENIED,
				 "chartHome %.200s is outside the work tree",
				 home);

	const struct file_result *result =
		snapshot_ask(planning->snapshot, ASK_TYPE, path);
	if (result->type != FILE_MISSING &&
	    !file_result_expect(result, FILE_DIRECTORY, path, error)) {
		g_prefix_error(error, "chartHome ");
		return NULL;
	}
	if (is_in_git_dir(result->path))
		return fail_null(error, CHARTFS_ERROR_DENIED,
				 "chartHome %.200s is inside .git", home);
	return g_strdup(result->path);
}

static bool set_paths(const struct planning *planning, struct chart_decl *decl,
		      const struct kustomize_chart *chart, GError **error)
{
	decl->home = resolve_home(planning, chart->home, error);
	if (!decl->home)
		return false;

	/* A local chart's name may be any path. It only reserves that path. */
	if (!chart->repository) {
		g_autofree char *name = g_strconcat("./", chart->name, NULL);

		decl->path =
			snapshot_join(planning->snapshot, decl->home, name);
		return true;
	}

	/* Helm would take a leading dash for a flag. */
	if (!plan_is_file_name(chart->name) || strchr(".-", *chart->name))
		return fail(error, CHARTFS_ERROR_INVALID,
			    "\"%.80s\" is not a chart name", chart->name);
	if (!chart->version) {
		decl->path = path_child(decl->home, chart->name);
		return true;
	}

	g_autofree char *folder =
		g_strconcat(chart->name, "-", chart->version, NULL);
	decl->alias = path_child(decl->home, chart->name);
	if (!plan_is_file_name(folder))
		return fail(error, CHARTFS_ERROR_INVALID,
			    "version \"%.80s\" cannot be part of a file name",
			    chart->version);

	g_autofree char *parent = path_child(decl->home, folder);
	decl->path = path_child(parent, chart->name);
	return true;
}

static bool add_request(struct chart_decl *decl,
			const struct kustomize_chart *chart, GError **error)
{
	if (!chart->repository)
		return true;
	if (!plan_check_repository(chart->repository, error) ||
	    (chart->version &&
	     !version_check_constraint(chart->version, error)))
		return false;

	decl->request = request_new(chart->repository, chart->name,
				    chart->version, SELECT_PULL);
	decl->request->devel = chart->devel && !chart->version;
	decl->stable_only = decl->request->devel && chart->from_generator;
	return true;
}

static bool add_charts(struct planning *planning, const GPtrArray *charts,
		       const struct context *context, GError **error)
{
	struct plan *plan = planning->plan;

	for (unsigned i = 0; i < charts->len; i++) {
		const struct kustomize_chart *chart = charts->pdata[i];
		unsigned line = context->line ?: chart->line;
		uint64_t limit = planning->limits->charts_per_manifest;
		if (plan->decls->len >= limit)
			return fail(error, CHARTFS_ERROR_TOO_LARGE,
				    "%s:%u: more charts than "
				    "charts-per-manifest (%" PRIu64 ")",
				    context->file, line, limit);

		struct chart_decl *decl =
			plan_add_decl(plan, context->file, line, chart->name);
		g_autoptr(GError) fault = NULL;
		decl->repository = chart->repository
					   ? url_redact(chart->repository)
					   : NULL;
		decl->version = g_strdup(chart->version);
		if (set_paths(planning, decl, chart, &fault) &&
		    !context->refusal)
			add_request(decl, chart, &fault);
		if (chart->repository && (fault || context->refusal)) {
			decl->refusal = g_strdup(fault ? fault->message
						       : context->refusal);
			decl->invalid =
				fault &&
				!error_is(fault, CHARTFS_ERROR_NOT_FOUND);
		}
	}
	return true;
}

static bool add_configs(struct planning *planning, GBytes *bytes,
			const struct context *context, GError **error)
{
	g_autofree char *name =
		context->line ? g_strdup_printf("%s:%u: inline generator",
						context->file, context->line)
			      : g_strdup(context->file);
	g_autoptr(kustomization_t) configs = kustomization_parse_generators(
		name, bytes, planning->limits, error);

	return configs && add_charts(planning, configs->charts, context, error);
}

static bool is_remote(const char *text)
{
	return strchr(text, ':') || g_str_has_prefix(text, "github.com/");
}

static bool add_path(struct planning *planning, const char *directory,
		     const struct value *entry, const struct context *from,
		     GError **error);

/* NOLINTBEGIN(misc-no-recursion): MAX_NESTING bounds it */

/* kustomize builds such a directory, and reads the output as configs. */
static bool add_directory(struct planning *planning, const char *directory,
			  const struct context *from, GError **error)
{
	g_autofree char *file = NULL;
	g_autoptr(kustomization_t) inner =
		load(planning, directory, &file, error);
	if (!inner)
		return false;

	g_autofree char *refusal = NULL;
	if (inner->rewriting_field) {
		refusal =
			g_strdup_printf("%s has %s, which may change the chart",
					file, inner->rewriting_field);
		planning->partial = true;
	}

	const struct context context = { file,
					 .refusal = from->refusal ?: refusal,
					 .depth = from->depth + 1 };
	for (unsigned i = 0; i < inner->resources->len; i++)
		if (!add_path(planning, directory, inner->resources->pdata[i],
			      &context, error))
			return false;
	return true;
}

static bool add_path(struct planning *planning, const char *directory,
		     const struct value *entry, const struct context *from,
		     GError **error)
{
	if (from->depth > MAX_NESTING ||
	    ++planning->visited > planning->limits->file_count)
		return fail(error, CHARTFS_ERROR_INVALID,
			    "%s:%u: generator directories form a cycle, or "
			    "name more files than file-count",
			    from->file, entry->line);

	g_autofree char *path =
		snapshot_join(planning->snapshot, directory, entry->text);
	const struct file_result *result =
		path ? snapshot_ask(planning->snapshot, ASK_MANIFEST, path)
		     : NULL;
	if (!result || result->type == FILE_REFUSED ||
	    (result->type == FILE_MISSING && is_remote(entry->text))) {
		planning->partial = true;
		return true;
	}

	const struct context context = { path, .refusal = from->refusal };
	g_autoptr(GError) cause = NULL;
	if (result->type == FILE_DIRECTORY
		    ? add_directory(planning, result->path, from, &cause)
		    : file_result_expect(result, FILE_REGULAR, path, &cause) &&
			      add_configs(planning, result->bytes, &context,
					  &cause))
		return true;

	/* The file may be pending. Go on, to ask for the others too. */
	if (!snapshot_is_complete(planning->snapshot))
		return true;
	return fail(error,
		    error_is(cause, CHARTFS_ERROR_TOO_LARGE)
			    ? CHARTFS_ERROR_TOO_LARGE
			    : CHARTFS_ERROR_INVALID,
		    "%s:%u: %s", from->file, entry->line, cause->message);
}
/* NOLINTEND(misc-no-recursion) */

static bool add_generator(struct planning *planning, const char *file,
			  const struct value *entry, GError **error)
{
	const struct context context = { file, .line = entry->line };

	if (!kustomization_is_inline(entry->text, planning->limits))
		return add_path(planning, planning->plan->directory, entry,
				&context, error);

	g_autoptr(GBytes) bytes =
		g_bytes_new_static(entry->text, strlen(entry->text));
	return add_configs(planning, bytes, &context, error);
}

static void add_remote_base(struct plan *plan, const char *file,
			    const struct value *entry)
{
	struct remote_base *base = entry->text && is_remote(entry->text) &&
						   !strchr(entry->text, '\n')
					   ? remote_base_parse(entry->text)
					   : NULL;

	if (base)
		plan_add_remote_base(plan, file, entry->line, base);
}

static void add_bases(const struct planning *planning, const char *file,
		      GStrvBuilder *bases, const GPtrArray *entries)
{
	for (unsigned i = 0; i < entries->len; i++) {
		const struct value *entry = entries->pdata[i];
		g_autofree char *path =
			snapshot_join(planning->snapshot,
				      planning->plan->directory, entry->text);

		if (is_remote(entry->text))
			add_remote_base(planning->plan, file, entry);
		else if (path)
			g_strv_builder_add(bases, path);
	}
}

/* kustomize also clones a directory that holds the configs of plugins. */
static void add_remote_plugins(struct plan *plan, const char *file,
			       const struct value *root)
{
	static const char *const keys[] = { "generators", "transformers",
					    "validators" };

	for (size_t i = 0; i < G_N_ELEMENTS(keys); i++) {
		const GPtrArray *entries = value_get_items(root, keys[i]);

		for (unsigned k = 0; k < entries->len; k++)
			add_remote_base(plan, file, entries->pdata[k]);
	}
}

bool plan_kustomize(struct plan *plan, struct snapshot *snapshot,
		    const struct job *job, GError **error)
{
	struct planning planning = { plan, snapshot,
				     .limits = &job->config->limits };
	g_autofree char *file = NULL;
	g_autoptr(kustomization_t) own =
		load(&planning, plan->directory, &file, error);
	const struct context context = { .file = file };
	if (!own || !add_charts(&planning, own->charts, &context, error))
		return false;

	for (unsigned i = 0; i < own->generators->len; i++)
		if (!add_generator(&planning, file, own->generators->pdata[i],
				   error))
			return false;

	/* An unknown chart's path could be the same as one of these aliases. */
	for (unsigned i = 0; planning.partial && i < plan->decls->len; i++) {
		struct chart_decl *decl = plan->decls->pdata[i];

		g_clear_pointer(&decl->alias, g_free);
	}

	g_autoptr(GStrvBuilder) bases = g_strv_builder_new();
	add_bases(&planning, file, bases, own->resources);
	add_bases(&planning, file, bases, own->components);
	add_remote_plugins(plan, file, own->tree->root);
	g_strfreev(plan->bases);
	plan->bases = g_strv_builder_end(bases);
	return true;
}
