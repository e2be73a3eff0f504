/*
 * Decides whether a command that the stand-in has not served may be left to the
 * real helm. It may not if helm could then use a chart that chartfs has to
 * check: see request_is_strict().
 */
#pragma once

#include "cli/helm/args.h"

/*
 * args need not have parsed. cause is why serving failed, or NULL if that was
 * not tried. Unless the config or a lock asks for checks, this starts no
 * worker.
 */
bool strict_allows_helm(const struct helm_args *args, const GError *cause,
			GError **error);
