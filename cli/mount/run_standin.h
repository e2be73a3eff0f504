/* Gives the command of "chartfs run --stand-in" the stand-in as its helm. */
#pragma once

#include "cli/common/options.h"
#include "cli/mount/log_options.h"

/*
 * Puts a directory that holds only "helm" first on PATH, and passes the flags
 * on through the environment. The directory lies outside tree if it can, and is
 * removed once this process, or the command that it becomes, has ended.
 * Call it before there are threads or a private namespace.
 */
bool run_standin_prepare(const struct options *options,
			 const struct log_options *logging, const char *tree,
			 GError **error);

/* Says why there is no mount, unless a run that started this one has. */
void run_standin_warn_alone(const GError *cause);
