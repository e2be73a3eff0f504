#include "base/manifest_names.h"

#include <stddef.h>

const char *const kustomization_names[] = { "kustomization.yaml",
					    "kustomization.yml",
					    "Kustomization", NULL };

const char *const helm_manifest_names[] = {
	".helmignore", "Chart.yaml",	    "requirements.yaml",
	"Chart.lock",  "requirements.lock", NULL,
};
