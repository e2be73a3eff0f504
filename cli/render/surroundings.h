/*
 * What helm reads besides its arguments and the files that they name: its
 * variables, the kubeconfig and service account that give a default namespace,
 * and its plugins.
 */
#pragma once

#include "cli/render/command.h"

/* Adds those to key. Fails if they make the command do more than render. */
bool render_surroundings_add(struct render_key *key,
			     const struct render_command *command,
			     GError **error);
