/*
 * The commands that the stand-in serves. One that fails has printed nothing,
 * and the real helm then does the work and says what is wrong, if strict.h lets
 * it.
 */
#pragma once

#include "cli/helm/args.h"
#include "fetch/client/engine.h"

/* Does all that helm would. Fails with no error if there is nothing to fetch.
 */
typedef bool helm_subcommand(struct engine *engine,
			     const struct helm_args *args, GError **error);

helm_subcommand helm_pull;
helm_subcommand helm_dependency; /* build, or update */
helm_subcommand helm_repo_add;
helm_subcommand helm_repo_update;
helm_subcommand helm_registry_login;

/* The directory that a command's charts are for; see reference_read(). */
char *helm_pull_place(const struct helm_args *args);

/* Whether a command of HELM_TAKES_CHART has a chart to download. */
bool helm_chart_is_remote(const struct helm_args *args);

/*
 * Fetches that chart. Returns a copy of argv that has the real helm read it
 * from a descriptor, which stays open.
 */
char **helm_chart_provide(struct engine *engine, const struct helm_args *args,
			  char **argv, GError **error);

/* The lines that helm prints around its update of repositories, and for each.
 */
#define HELM_UPDATE_BEGINS \
	"Hang tight while we grab the latest from your chart repositories...\n"
#define HELM_UPDATED \
	"...Successfully got an update from the \"%s\" chart repository\n"
#define HELM_UPDATE_ENDS "Update Complete. \u2388Happy Helming!\u2388\n"
