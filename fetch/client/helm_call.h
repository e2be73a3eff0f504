/* Asks the worker to read and write Helm's YAML files for the stand-in. */
#pragma once

#include "fetch/client/engine.h"

/*
 * The repositories that the user has given to "helm repo add": name, URL, name,
 * URL and so on. Blocks briefly.
 */
char **helm_call_list_repositories(struct engine *engine, GError **error);

/*
 * The lock that helm would write for a chart whose dependencies came out as
 * versions, in their order. requirements is NULL unless that file exists. Sets
 * *file_name to a static string. Blocks briefly.
 */
char *helm_call_compose_lock(struct engine *engine, GBytes *chart_yaml,
			     GBytes *requirements, const char *const *versions,
			     const char **file_name, GError **error);
