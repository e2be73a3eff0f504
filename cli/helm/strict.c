#include "cli/helm/strict.h"

#include "base/argocd_env.h"
#include "base/error.h"
#include "base/text.h"
#include "base/url.h"
#include "cli/common/options.h"
#include "cli/helm/reference.h"
#include "cli/helm/route.h"
#include "cli/helm/subcommands.h"
#include "fetch/client/plan_call.h"
#include "fetch/client/worktree_find.h"

#include <string.h>
#include <unistd.h>

#define DEPENDENCY (HELM_DEPENDENCY_BUILD | HELM_DEPENDENCY_UPDATE)

struct check {
	const struct helm_args *args;
	const char *place;
	char *why; /* the command has not been served */
	struct engine *engine;
	struct config *config;
};

static bool refuse(const struct check *self, const char *chart, GError **error)
{
	return fail(
		error, CHARTFS_ERROR_DENIED,
		"%s is refused: helm must not download it unchecked, and %s",
		chart, self->why);
}

/* Whether an operand may be the path of a chart that helm is to load. */
static bool is_local(const struct helm_args *args, const char *operand)
{
	if (args->command == HELM_PULL || args->repo)
		return false;

	g_autofree char *file = g_build_filename(operand, "Chart.yaml", NULL);
	return access(file, F_OK) == 0;
}

static bool downloads_dependencies(const struct helm_args *args)
{
	return (args->command & DEPENDENCY) || args->dependency_update;
}

static bool check_local(const struct check *self, const char *operand,
			GError **error)
{
	g_autofree char *relative = NULL;
	g_autoptr(worktree_t) tree = worktree_find(operand, &relative, error);
	g_autoptr(plan_t) plan =
		tree ? plan_call(self->engine, tree, relative, PLAN_HELM, NULL,
				 argocd_env_own_project(), error)
		     : NULL;
	if (!plan)
		return false;

	helm_lock_plan(plan, operand);

	/* These commands replace what charts/ holds. */
	if (plan->lock_fault && !(self->args->command & DEPENDENCY))
		return fail(error, CHARTFS_ERROR_CORRUPT, "%s",
			    plan->lock_fault);

	/* With --dependency-update, helm downloads only if one is missing. */
	bool downloads =
		(self->args->command & DEPENDENCY) ||
		(self->args->dependency_update && plan_lacks_dependency(plan));
	for (unsigned i = 0; downloads && i < plan->decls->len; i++) {
		const struct chart_decl *decl = plan->decls->pdata[i];

		if (chart_decl_is_strict(decl, self->config))
			return refuse(self, decl->name, error);
	}
	return true;
}

static bool check_remote(const struct check *self, const char *operand,
			 GError **error)
{
	g_autoptr(reference_t) reference = reference_read(
		self->engine, self->args, operand, self->place, NULL);

	/* Without a repository, it may be the URL of an archive. */
	if (reference ? !request_is_strict(reference->request, self->config)
		      : !config_is_strict(self->config, operand, ""))
		return true;

	g_autofree char *shown = url_redact(operand);
	return refuse(self, shown, error);
}

/* The operands that may name a chart. After an unknown flag, any of them may.
 */
static GPtrArray *list_charts(const struct helm_args *args)
{
	const GPtrArray *operands = args->operands;
	GPtrArray *charts = g_ptr_array_new();
	bool only_last = (args->command & HELM_TAKES_CHART) && !args->unknown;

	for (unsigned i = 0; i < operands->len; i++)
		if (!only_last || i + 1 == operands->len)
			g_ptr_array_add(charts, operands->pdata[i]);
	if ((args->command & DEPENDENCY) &&
	    (operands->len == 0 || args->unknown))
		g_ptr_array_add(charts, ".");
	return charts;
}

static bool config_asks(const struct options *options)
{
	return options->config && config_file_may_be_strict(options->config);
}

/* Takes path. */
static bool has_lock(char *path)
{
	g_autofree char *found = path;

	return found != NULL;
}

/* A test that needs no worker, and passes over most commands. */
static bool needs_check(const struct check *self, const struct options *options,
			const char *operand)
{
	const struct helm_args *args = self->args;

	if (is_local(args, operand) && !downloads_dependencies(args))
		return route_has_locked_archives(operand);
	if (is_local(args, operand))
		return has_lock(helm_find_lock(operand)) ||
		       config_asks(options);
	if ((args->command & DEPENDENCY) ||
	    (!args->repo && (!strchr(operand, '/') || strchr("./", *operand))))
		return false;
	return has_lock(helm_find_lock(self->place)) || config_asks(options);
}

static char *explain(const struct helm_args *args, const GError *cause)
{
	if (cause)
		return g_strconcat("chartfs-helm has failed: ", cause->message,
				   NULL);
	if (args->unknown)
		return g_strdup_printf("chartfs-helm does not take %.*s",
				       (int)strcspn(args->unknown, "="),
				       args->unknown);
	if (args->dependency_update)
		return g_strdup("--dependency-update would; run \"helm "
				"dependency build\" first");
	return g_strdup("chartfs-helm cannot serve this form of the command");
}

bool strict_allows_helm(const struct helm_args *args, const GError *cause,
			GError **error)
{
	if (error_fails_closed(cause)) {
		g_propagate_error(error, g_error_copy(cause));
		return false;
	}
	if (!(args->command & (HELM_PULL | HELM_TAKES_CHART | DEPENDENCY)) ||
	    (args->unknown &&
	     g_strv_contains(WORDS("--help", "-h"), args->unknown)))
		return true;

	g_auto(options_t) options = options_from_environment();
	g_autoptr(GPtrArray) charts = list_charts(args);
	g_autofree char *place = helm_pull_place(args);
	g_autofree char *why = explain(args, cause);
	g_autoptr(engine_t) engine = NULL;
	struct check self = { args, place, .why = why };

	for (unsigned i = 0; i < charts->len; i++) {
		const char *operand = charts->pdata[i];
		if (!needs_check(&self, &options, operand))
			continue;
		if (!engine)
			engine = options_open_engine(
				&options, true, SLOW_TRANSFERS_DETACH, error);
		if (!engine) {
			g_prefix_error(error, "the chart cannot be checked: ");
			return false;
		}

		g_autoptr(config_t) config = engine_config(engine);
		self.engine = engine;
		self.config = config;
		if (!(is_local(args, operand) ? check_local : check_remote)(
			    &self, operand, error))
			return false;
	}
	return true;
}
