/* chartfs-helm: a stand-in for helm, where there can be no mount. */
#include "base/log.h"
#include "cli/common/commands.h"
#include "cli/common/options.h"
#include "cli/helm/project_mark.h"
#include "cli/helm/real_helm.h"
#include "cli/helm/strict.h"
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
static bool serve(const struct options *options, const struct helm_args *args,
		  char **argv, char ***rewritten, GError **error)
{
	g_autoptr(engine_t) engine = options_open_engine(
		options, false, SLOW_TRANSFERS_DETACH, error);
	if (!engine) {
		fallback_log_no_cache(*error);
		return false;
	}

	engine_take_fallback_log(
		engine, fallback_log_new_shared(options->cache, "chartfs-helm",
						FAILURES_TO_WARN));
	if (!(args->command & HELM_TAKES_CHART))
		return find_subcommand(args->command)(engine, args, error);
	*rewritten = helm_chart_provide(engine, args, argv, error);
	return *rewritten != NULL;
}

enum ending {
	ENDING_SERVED,
	ENDING_LEFT_TO_HELM,
	ENDING_REFUSED,
};

static enum ending handle(char **argv, char ***rewritten)
{
	g_autoptr(GPtrArray) operands = g_ptr_array_new();
	struct helm_args args = { .operands = operands };
	g_auto(options_t) options = options_from_environment();
	g_autoptr(GError) cause = NULL;
	g_autoptr(GError) refusal = NULL;
	bool understood = helm_args_parse(argv, &args);

	pass_on_files(&args);
	if (understood && can_serve(&args) &&
	    serve(&options, &args, argv, rewritten, &cause)) {
		standin_counters_add(options.cache, false);
		return ENDING_SERVED;
	}
	if (!strict_allows_helm(&args, cause, &refusal)) {
		log_error("%s", refusal->message);
		metrics_add(METRIC_REFUSALS, 1);
		standin_counters_add(options.cache, false);
		return ENDING_REFUSED;
	}
	if (cause) {
		log_info("leaving this to helm: %s", cause->message);
		standin_counters_add(options.cache, true);
	}
	return ENDING_LEFT_TO_HELM;
}

int command_helm(int argc G_GNUC_UNUSED, char **argv)
{
	g_auto(GStrv) rewritten = NULL;

	real_helm_configure_log();

	enum ending ending = real_helm_led_back(argv)
				     ? ENDING_LEFT_TO_HELM
				     : handle(argv, &rewritten);
	if (ending == ENDING_REFUSED)
		return EXIT_FAILURE;
	if (ending == ENDING_SERVED)
		return rewritten ? real_helm_exec(rewritten) : EXIT_SUCCESS;

	g_autoptr(GError) error = NULL;
	if (!project_mark_check(argv, &error))
		return command_failed(error);
	return real_helm_exec(argv);
}
