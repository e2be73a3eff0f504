/*
 * The first step of "helm dependency build" and "update": refreshing the
 * indexes. added is the list of helm_call_list_repositories().
 */
#pragma once

#include "cli/helm/args.h"
#include "fetch/client/engine.h"
#include "fetch/protocol/plan.h"

/* The name under which a dependency's repository was added, or NULL. */
const char *dependency_repository_name(char **added,
				       const struct chart_decl *decl);

/*
 * Writes the indexes to helm's cache, and returns what helm would print. As in
 * helm, a repository that fails gets a line that says so. It is an error only
 * if helm might do better, or might not get the chart either.
 */
char *dependency_refresh(struct engine *engine, const struct helm_args *args,
			 const struct plan *plan, char **added,
			 int64_t not_before, GError **error);

/* What helm would print if every repository answered. Refreshes nothing. */
char *dependency_refresh_describe(const struct helm_args *args,
				  const struct plan *plan, char **added);
