/* The render cache: answers a "helm template" or "helm version" once more. */
#pragma once

#include <stdbool.h>

/*
 * argv[0] is the path of the real helm. Returns false, having printed nothing,
 * if the caller has to run that. Otherwise sets the exit status.
 */
bool render_serve(char **argv, int *status);
