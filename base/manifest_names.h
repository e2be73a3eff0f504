/* The file names that kustomize and Helm read first. Lists end with NULL. */
#pragma once

/* A directory may hold only one of them. */
extern const char *const kustomization_names[];

/* A chart's ignore file, manifests and locks. */
extern const char *const helm_manifest_names[];
