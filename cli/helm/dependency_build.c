/* "helm dependency build", from the cache. */
#include "cli/helm/subcommands.h"

#include "base/error.h"
#include "base/text.h"
#include "base/url.h"
#include "cli/common/staging.h"
#include "cli/helm/real_helm.h"
#include "fetch/client/batch.h"
#include "fetch/client/helm_call.h"
#include "fetch/client/plan_call.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

struct building {
	struct engine *engine;
	const struct helm_line *line;
	const struct plan *plan;
	const char *directory;
	char **repositories; /* name, URL, name, URL and so on */
	struct chart **fetched;
};

/* Whether helm has to be told of a repository before it can use a lock. */
static bool is_unmanaged(const struct building *self, const struct claim *claim)
{
	if (!claim->request || url_kind(claim->request->repository) == URL_OCI)
		return false;
	for (char **pair = self->repositories; *pair; pair += 2)
		if (plan_same_repository(pair[1], claim->request->repository))
			return false;
	return true;
}

static bool check_repositories(const struct building *self, GError **error)
{
	const GPtrArray *claims = self->plan->claims;

	for (unsigned i = 0; i < claims->len; i++) {
		const struct claim *claim = claims->pdata[i];

		if (self->plan->locked && is_unmanaged(self, claim) &&
		    url_kind(claim->request->repository) == URL_HELM)
			return fail(error, CHARTFS_ERROR_NOT_FOUND,
				    "%s has not been added", claim->repository);
	}
	return true;
}

/* Whether a claim before the one at position passes the test with it. */
static bool repeats(const GPtrArray *claims, unsigned position,
		    bool (*same)(const struct claim *, const struct claim *))
{
	for (unsigned i = 0; i < position; i++) {
		const struct claim *earlier = claims->pdata[i];

		if (earlier->request && same(earlier, claims->pdata[position]))
			return true;
	}
	return false;
}

static bool same_repository(const struct claim *a, const struct claim *b)
{
	/* Helm 3 refreshes a repository once for each chart in it. */
	return g_str_equal(a->request->repository, b->request->repository) &&
	       (g_str_equal(a->name, b->name) || !real_helm_predates("4.0.0"));
}

static void print_update(const char *name)
{
	printf("...Successfully got an update from the \"%s\" chart repository\n",
	       name);
}

static void print_refresh(const struct building *self)
{
	const GPtrArray *claims = self->plan->claims;
	bool any = false;

	for (unsigned i = 0; i < claims->len && !self->plan->locked; i++) {
		const struct claim *claim = claims->pdata[i];

		if (!is_unmanaged(self, claim) ||
		    repeats(claims, i, same_repository))
			continue;
		if (!any)
			puts("Getting updates for unmanaged Helm repositories...");
		any = true;
		print_update(claim->repository);
	}

	if (self->line->skip_refresh || !*self->repositories)
		return;
	puts("Hang tight while we grab the latest from your chart repositories...");
	for (char **pair = self->repositories; *pair; pair += 2)
		print_update(pair[0]);
	puts("Update Complete. \u2388Happy Helming!\u2388");
}

static bool was_downloaded(const struct building *self, unsigned position)
{
	for (unsigned i = 0; i < position; i++)
		if (self->fetched[i] == self->fetched[position])
			return true;
	return false;
}

static void print_downloads(const struct building *self)
{
	const GPtrArray *claims = self->plan->claims;

	printf("Saving %u charts\n", claims->len);
	for (unsigned i = 0; i < claims->len; i++) {
		const struct claim *claim = claims->pdata[i];

		if (!claim->repository)
			printf("Dependency %s did not declare a repository. Assuming "
			       "it exists in the charts directory\n",
			       claim->name);
		if (!claim->request)
			continue;

		g_autofree char *url = url_redact(claim->request->repository);
		bool again = was_downloaded(self, i);
		printf("%s %s from repo %s\n",
		       again ? "Already downloaded" : "Downloading",
		       claim->name, url);
		if (!again)
			helm_announce(claim->request, self->fetched[i]);
	}
	puts("Deleting outdated charts");
}

static bool is_among(const GPtrArray *downloads, const char *file)
{
	for (unsigned i = 0; i < downloads->len; i++) {
		const struct chart *chart = downloads->pdata[i];

		if (g_str_equal(chart->archive.name, file))
			return true;
	}
	return false;
}

static bool write_charts(const struct building *self,
			 const GPtrArray *downloads, GError **error)
{
	g_autofree char *charts =
		g_build_filename(self->directory, "charts", NULL);
	g_autoptr(stage_t) stage = stage_open(charts, error);

	for (unsigned i = 0; stage && i < downloads->len; i++) {
		const struct chart *chart = downloads->pdata[i];
		const char *name = chart->archive.name;

		if (!chart_write(chart, &chart->archive, stage->fd, name,
				 error) ||
		    !stage_replace(stage, name, error))
			return false;
	}
	for (unsigned i = 0; stage && i < self->plan->copies->len; i++) {
		const struct copy *copy = self->plan->copies->pdata[i];
		g_autofree char *path =
			g_build_filename(charts, copy->file, NULL);

		if ((!copy->current || copy->downloaded) &&
		    !is_among(downloads, copy->file) && unlink(path) < 0 &&
		    errno != ENOENT)
			return fail_errno(error, "cannot delete %s", path);
	}
	return stage != NULL;
}

static GBytes *read_manifest(const struct building *self, const char *name,
			     GError **error)
{
	g_autofree char *path = g_build_filename(self->directory, name, NULL);

	return text_read_bytes(path, error);
}

static bool write_lock(const struct building *self, GError **error)
{
	const GPtrArray *claims = self->plan->claims;
	g_autofree const char **versions =
		g_new0(const char *, claims->len + 1);

	for (unsigned i = 0; i < claims->len; i++) {
		const struct claim *claim = claims->pdata[i];
		const struct chart *chart = claim->packaged ?: self->fetched[i];

		versions[i] = chart ? chart->selected : claim->version ?: "";
	}

	const char *name = NULL;
	g_autoptr(GBytes) requirements =
		read_manifest(self, "requirements.yaml", NULL);
	g_autoptr(GBytes) chart_yaml = read_manifest(self, "Chart.yaml", error);
	g_autofree char *text =
		chart_yaml ? helm_compose_lock(self->engine, chart_yaml,
					       requirements, versions, &name,
					       error)
			   : NULL;
	g_autoptr(stage_t) stage =
		text ? stage_open(self->directory, error) : NULL;
	return stage && stage_write(stage, name, text, error);
}

static bool build(struct building *self, struct site *site, GError **error)
{
	const struct plan *plan = site->plan;
	g_autoptr(GPtrArray) sites = g_ptr_array_new();
	const struct survey survey = { .sites = sites };

	g_ptr_array_add(sites, site);
	for (unsigned i = 0; i < plan->claims->len; i++) {
		const struct claim *claim = plan->claims->pdata[i];

		/* Helm gives these flags to its registry client alone. */
		if (claim->request &&
		    url_kind(claim->request->repository) == URL_OCI)
			helm_line_apply_login(self->line, claim->request);
	}

	g_autoptr(batch_t) batch = batch_fetch(self->engine, &survey,
					       &(struct batch_options){ 0 });
	g_autofree struct chart **fetched = batch_charts(batch, plan);
	g_autoptr(GPtrArray) downloads = plan_downloads(plan, fetched, error);
	self->fetched = fetched;
	if (!downloads || !write_charts(self, downloads, error) ||
	    (!plan->locked && !write_lock(self, error)))
		return false;
	print_refresh(self);
	print_downloads(self);
	return true;
}

bool helm_dependency_build(struct engine *engine, const struct helm_line *line,
			   GError **error)
{
	const char *operand =
		line->operands->len ? line->operands->pdata[0] : ".";
	g_autofree char *directory = realpath(operand, NULL);
	if (!directory)
		return fail_errno(error, "cannot read %s", operand);

	g_autofree char *relative = NULL;
	struct worktree *tree = survey_open_tree(directory, &relative, error);
	if (!tree)
		return false;

	g_autoptr(plan_t) plan =
		planner_plan(engine, tree, relative, PLAN_HELM, error);
	g_auto(GStrv) repositories =
		plan ? helm_list_repositories(engine, error) : NULL;
	struct building self = { engine,    line,	  plan,
				 directory, repositories, NULL };
	struct site site = { tree, plan };
	bool built = repositories && check_repositories(&self, error) &&
		     build(&self, &site, error);

	survey_close_tree(tree);
	return built;
}
