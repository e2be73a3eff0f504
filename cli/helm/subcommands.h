/*
 * The commands that the stand-in answers. One that returns false has printed
 * nothing, and the real helm then does the work and says what is wrong.
 */
#pragma once

#include "cli/helm/args.h"
#include "fetch/client/engine.h"

bool helm_pull(struct engine *engine, const struct helm_args *args,
	       GError **error);
bool helm_dependency_build(struct engine *engine, const struct helm_args *args,
			   GError **error);

/*
 * For a pinned version that Helm would look up in its own cached index. Fails
 * if chart has build metadata that the request lacks: there may be other
 * builds.
 */
bool helm_check_exact(const struct request *request, const struct chart *chart,
		      GError **error);

/* Prints what helm prints after a pull from an OCI registry. */
void helm_pull_announce(const struct request *request,
			const struct chart *chart);

/* The git remote of the work tree that path is or will be in, or NULL. */
char *helm_find_remote(const char *path);
