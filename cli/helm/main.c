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

static bool answer(const struct helm_args *args)
{
	/* Helm before 3.17 refuses these flags for this command. */
	if (args->command == HELM_DEPENDENCY_BUILD && args->has_login_flags &&
	    real_helm_predates("3.17.0"))
		return false;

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
	bool answered = (args->command == HELM_PULL ? helm_pull : helm_dependency_build)(
		    engine, args, &error);
	if (!answered)
		log_info("leaving this to helm: %s", error->message);
	standin_counters_add(options.cache, !answered);
	return answered;
}

int command_helm(int argc G_GNUC_UNUSED, char **argv)
{
	g_autoptr(GPtrArray) operands = g_ptr_array_new();
	struct helm_args args = { .operands = operands };

	/* Helm's own warnings are all that its callers expect to see. */
	log_configure(g_getenv("CHARTFS_DEBUG") ? LOG_LEVEL_DEBUG
						: LOG_LEVEL_ERROR,
		      LOG_FORMAT_PLAIN);
	if (!real_helm_led_back(argv) && helm_args_parse(argv, &args) &&
	    answer(&args))
		return EXIT_SUCCESS;

	g_autoptr(GError) error = NULL;
	if (!project_mark_check(argv, &error))
		return command_failed(error);
	return real_helm_exec(argv);
}
