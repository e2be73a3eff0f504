/* Reads and rewrites Helm's repositories.yaml, as "helm repo add" does. */
#pragma once

#include "base/limits.h"
#include "fetch/protocol/helm_repository.h"

/*
 * Every entry (struct helm_repository *). Sets CHARTFS_ERROR_INVALID if a field
 * is not of its type, since Helm either converts it or refuses the file.
 */
GPtrArray *repositories_yaml_read(GBytes *bytes, const struct limits *limits,
				  GError **error);

/* The file's text once added has joined it, or replaced its namesake. */
char *repositories_yaml_add(GBytes *bytes, const struct helm_repository *added,
			    const struct limits *limits, GError **error);
