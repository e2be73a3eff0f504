/* chartfs-helm: a stand-in for helm, where there can be no mount. */
#include "base/log.h"
#include "cli/common/commands.h"
#include "cli/common/options.h"
#include "cli/helm/project_mark.h"
#include "cli/helm/real_helm.h"
#include "cli/helm/subcommands.h"
#include "index/standin_counters.h"

/* Until a failure has come this often, the output is helm's alone. */
#define FAILURES_TO_WARN 3

/* The worker finds helm's files as helm does, by these variables. */
static void pass_on_files(const struct helm_args *args)
{
	if (args->repository_config)
		g_setenv("HELM_REPOSITORY_CONFIG", args->repository_config,
			 true);
	if (args->registry_config)
		g_setenv("HELM_REGISTRY_CONFIG", args->registry_config, true);
}

/* Whether the stand-in has any part in this command. */
static bool can_serve(const struct helm_args *args)
{
	return !(args->since && real_helm_predates(args->since)) &&
	       !(args->before && !real_helm_predates(args->before)) &&
	       (!(args->command & HELM_TAKES_CHART) ||
		helm_chart_is_remote(args));
}

static helm_subcommand *find_subcommand(enum helm_command command)
{
	switch (command) {
	case HELM_PULL:
		return helm_pull;
	case HELM_REPO_ADD:
		return helm_repo_add;
	case HELM_REPO_UPDATE:
		return helm_repo_update;
	case HELM_REGISTRY_LOGIN:
		return helm_registry_login;
	default:
		return helm_dependency;
	}
}

/* If helm still has to run, on a chart from the cache, sets *rewritten. */
static bool serve(const struct helm_args *args, char **argv, char ***rewritten)
{
	pass_on_files(args);
	g_auto(options_t) options = options_from_environment();
	g_autoptr(GError) error = NULL;
	g_autoptr(engine_t) engine = options_open_engine(
		&options, false, SLOW_TRANSFERS_DETACH, &error);
	if (!engine) {
		fallback_log_no_cache(error);
		standin_counters_add(options.cache, true);
		return false;
	}

	engine_take_fallback_log(
		engine, fallback_log_new_shared(options.cache, "chartfs-helm",
						FAILURES_TO_WARN));
	bool served;
	if (args->command & HELM_TAKES_CHART) {
		*rewritten = helm_chart_provide(engine, args, argv, &error);
		served = *rewritten != NULL;
	} else {
		served = find_subcommand(args->command)(engine, args, &error);
	}
	if (error)
		log_info("leaving this to helm: %s", error->message);
	standin_counters_add(options.cache, error != NULL);
	return served;
}

int command_helm(int argc G_GNUC_UNUSED, char **argv)
{
	g_autoptr(GPtrArray) operands = g_ptr_array_new();
	struct helm_args args = { .operands = operands };
	g_auto(GStrv) rewritten = NULL;

	real_helm_configure_log();
	if (!real_helm_led_back(argv) && helm_args_parse(argv, &args) &&
	    can_serve(&args) && serve(&args, argv, &rewritten))
		return rewritten ? real_helm_exec(rewritten) : EXIT_SUCCESS;

	g_autoptr(GError) error = NULL;
	if (!project_mark_check(argv, &error))
		return command_failed(error);
	return real_helm_exec(argv);
}
