#include "fetch/protocol/manifest_kind.h"

#include <fnmatch.h>

const char *const kustomization_names[] = { "kustomization.yaml",
					    "kustomization.yml",
					    "Kustomization", NULL };

#define KIND_FIELDS(constant, planner, ...) [constant] = { __VA_ARGS__ },
const struct manifest_kind manifest_kinds[] = { MANIFEST_KINDS(KIND_FIELDS) };

bool manifest_kind_matches(enum plan_kind kind, const char *name)
{
	const char *const *pattern = manifest_kinds[kind].patterns;

	while (*pattern && fnmatch(*pattern, name, 0) != 0)
		pattern++;
	return *pattern != NULL;
}
