#include "fetch/worker/plan/kustomize.h"

#include "base/error.h"
#include "base/manifest_names.h"
#include "base/path.h"
#include "base/url.h"
#include "base/version.h"
#include "fetch/worker/formats/kustomization.h"

#include <inttypes.h>
#include <string.h>

/* Generator directories that name generator directories, and so on. */
#define MAX_NESTING 16

struct planning {
	struct plan *plan;
	struct snapshot *snapshot;
	const struct limits *limits;
	uint64_t visited; /* generator files and directories */
	bool partial;	  /* some generator's charts cannot be known */
};

/* Where a chart's declaration comes from. */
struct source {
	const char *file;
	unsigned line;	   /* of inline text; else 0 */
	const char *doubt; /* why it may not mean what it says, or NULL */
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

static bool place(const struct planning *planning, struct chart_decl *decl,
		  const struct kustomize_chart *chart, GError **error)
{
	decl->home = resolve_home(planning, chart->home, error);
	if (!decl->home)
		return false;

	/* A local chart's name is any path, and only keeps others off it. */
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

static bool ask(struct chart_decl *decl, const struct kustomize_chart *chart,
		GError **error)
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
	return true;
}

static bool add_charts(struct planning *planning, const GPtrArray *charts,
		       const struct source *source, GError **error)
{
	struct plan *plan = planning->plan;

	for (unsigned i = 0; i < charts->len; i++) {
		const struct kustomize_chart *chart = charts->pdata[i];
		unsigned line = source->line ?: chart->line;
		uint64_t limit = planning->limits->charts_per_manifest;
		if (plan->decls->len >= limit)
			return fail(error, CHARTFS_ERROR_TOO_LARGE,
				    "%s:%u: more charts than "
				    "charts-per-manifest (%" PRIu64 ")",
				    source->file, line, limit);

		struct chart_decl *decl =
			plan_add_decl(plan, source->file, line, chart->name);
		g_autoptr(GError) refusal = NULL;
		decl->repository = chart->repository
					   ? url_redact(chart->repository)
					   : NULL;
		decl->version = g_strdup(chart->version);
		if (place(planning, decl, chart, &refusal) && !source->doubt)
			ask(decl, chart, &refusal);
		if (chart->repository && (refusal || source->doubt)) {
			decl->refusal = g_strdup(refusal ? refusal->message
							 : source->doubt);
			decl->invalid =
				refusal &&
				!error_is(refusal, CHARTFS_ERROR_NOT_FOUND);
		}
	}
	return true;
}

static bool add_configs(struct planning *planning, GBytes *bytes,
			const struct source *source, GError **error)
{
	g_autofree char *name =
		source->line ? g_strdup_printf("%s:%u: inline generator",
					       source->file, source->line)
			     : g_strdup(source->file);
	g_autoptr(GPtrArray) charts = kustomization_parse_generators(
		name, bytes, planning->limits, error);

	return charts && add_charts(planning, charts, source, error);
}

static bool is_remote(const char *text)
{
	return strchr(text, ':') || g_str_has_prefix(text, "github.com/");
}

static bool add_path(struct planning *planning, const char *directory,
		     const struct mention *mention, const struct source *from,
		     GError **error);

/* NOLINTBEGIN(misc-no-recursion): MAX_NESTING bounds it */

/* kustomize builds such a directory, and takes the output for configs. */
static bool add_directory(struct planning *planning, const char *directory,
			  const struct source *from, GError **error)
{
	g_autofree char *file = NULL;
	g_autoptr(kustomization_t) inner =
		load(planning, directory, &file, error);
	if (!inner)
		return false;

	g_autofree char *doubt = NULL;
	if (inner->rewriter) {
		doubt = g_strdup_printf("%s has %s, which may change the chart",
					file, inner->rewriter);
		planning->partial = true;
	}

	const struct source source = { file, .doubt = from->doubt ?: doubt,
				       .depth = from->depth + 1 };
	for (unsigned i = 0; i < inner->resources->len; i++)
		if (!add_path(planning, directory, inner->resources->pdata[i],
			      &source, error))
			return false;
	return true;
}

static bool add_path(struct planning *planning, const char *directory,
		     const struct mention *mention, const struct source *from,
		     GError **error)
{
	if (from->depth > MAX_NESTING ||
	    ++planning->visited > planning->limits->file_count)
		return fail(error, CHARTFS_ERROR_INVALID,
			    "%s:%u: generator directories form a cycle, or "
			    "name more files than file-count",
			    from->file, mention->line);

	g_autofree char *path =
		snapshot_join(planning->snapshot, directory, mention->text);
	const struct file_result *result =
		path ? snapshot_ask(planning->snapshot, ASK_MANIFEST, path)
		     : NULL;
	if (!result || result->type == FILE_REFUSED ||
	    (result->type == FILE_MISSING && is_remote(mention->text))) {
		planning->partial = true;
		return true;
	}

	const struct source source = { path, .doubt = from->doubt };
	g_autoptr(GError) cause = NULL;
	if (result->type == FILE_DIRECTORY
		    ? add_directory(planning, result->path, from, &cause)
		    : file_result_expect(result, FILE_REGULAR, path, &cause) &&
			      add_configs(planning, result->bytes, &source,
					  &cause))
		return true;

	/* The next round may answer it, along with its neighbours' questions.
	 */
	if (!snapshot_is_whole(planning->snapshot))
		return true;
	return fail(error,
		    error_is(cause, CHARTFS_ERROR_TOO_LARGE)
			    ? CHARTFS_ERROR_TOO_LARGE
			    : CHARTFS_ERROR_INVALID,
		    "%s:%u: %s", from->file, mention->line, cause->message);
}
/* NOLINTEND(misc-no-recursion) */

static bool add_generator(struct planning *planning, const char *file,
			  const struct mention *mention, GError **error)
{
	const struct source source = { file, .line = mention->line };

	if (!kustomization_is_inline(mention->text, planning->limits))
		return add_path(planning, planning->plan->directory, mention,
				&source, error);

	g_autoptr(GBytes) bytes =
		g_bytes_new_static(mention->text, strlen(mention->text));
	return add_configs(planning, bytes, &source, error);
}

static void add_bases(const struct planning *planning, GStrvBuilder *bases,
		      const GPtrArray *mentions)
{
	for (unsigned i = 0; i < mentions->len; i++) {
		const struct mention *mention = mentions->pdata[i];
		g_autofree char *path =
			snapshot_join(planning->snapshot,
				      planning->plan->directory, mention->text);

		if (path && !is_remote(mention->text))
			g_strv_builder_add(bases, path);
	}
}

bool plan_kustomize(struct plan *plan, struct snapshot *snapshot,
		    const struct limits *limits, GError **error)
{
	struct planning planning = { plan, snapshot, .limits = limits };
	g_autofree char *file = NULL;
	g_autoptr(kustomization_t) own =
		load(&planning, plan->directory, &file, error);
	const struct source source = { .file = file };
	if (!own || !add_charts(&planning, own->charts, &source, error))
		return false;

	for (unsigned i = 0; i < own->generators->len; i++)
		if (!add_generator(&planning, file, own->generators->pdata[i],
				   error))
			return false;

	/* A chart that we cannot see may have an alias for its own path. */
	for (unsigned i = 0; planning.partial && i < plan->decls->len; i++) {
		struct chart_decl *decl = plan->decls->pdata[i];

		g_clear_pointer(&decl->alias, g_free);
	}

	g_autoptr(GStrvBuilder) bases = g_strv_builder_new();
	add_bases(&planning, bases, own->resources);
	add_bases(&planning, bases, own->components);
	g_strfreev(plan->bases);
	plan->bases = g_strv_builder_end(bases);
	return true;
}
