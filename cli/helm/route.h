/* Which commands chartfs-helm has to leave to the far larger chartfs. */
#pragma once

#include <stdbool.h>

/*
 * Whether the command may download a chart, or may have to be refused. For any
 * other, command_helm() would only run helm.
 */
bool route_needs_chartfs(char **argv);
