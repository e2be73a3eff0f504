#include "fetch/protocol/manifest_kind.h"

#include <fnmatch.h>
#include <string.h>

const char *const kustomization_names[] = { "kustomization.yaml",
					    "kustomization.yml",
					    "Kustomization", NULL };

const char *const resource_paths[] = { "*/*.yaml", "*/*.yml", "*/*.json",
				       NULL };

#define KIND_FIELDS(constant, planner, ...) [constant] = { __VA_ARGS__ },
const struct manifest_kind manifest_kinds[] = { MANIFEST_KINDS(KIND_FIELDS) };

static bool matches_any(const char *const *patterns, const char *text)
{
	for (; patterns && *patterns; patterns++)
		if (fnmatch(*patterns, text, FNM_PATHNAME) == 0)
			return true;
	return false;
}

bool manifest_kind_matches(enum plan_kind kind, const char *name)
{
	return matches_any(manifest_kinds[kind].patterns, name);
}

bool manifest_kind_matches_path(enum plan_kind kind, const char *path)
{
	const char *start = strrchr(path, '/');

	while (start > path && start[-1] != '/')
		start--;
	return matches_any(manifest_kinds[kind].paths, start);
}
