/* Which commands chartfs-helm has to leave to the far larger chartfs. */
#pragma once

#include <stdbool.h>

/*
 * Whether the command may download a chart, or may have to be refused. For any
 * other, command_helm() would only run helm.
 */
bool route_needs_chartfs(char **argv);

/* Whether a chart's directory has archives of its own in charts/, and a lock
 * above it. */
bool route_has_locked_archives(const char *chart);
