/*
 * The kinds of manifest that declare charts. A kind is one row here and one
 * planner in fetch/worker/plan/. Other code reads the row's properties.
 */
#pragma once

#include "base/text.h"

/* Where a tool expects the charts of a manifest. */
enum chart_layout {
	LAYOUT_NONE,	 /* nowhere: they are cached, and never projected */
	LAYOUT_UNPACKED, /* each in a directory, independently of the others */
	LAYOUT_ARCHIVES, /* as archives in charts/, all of them or none */
};

/* Lists end with NULL. */
struct manifest_kind {
	const char *name; /* as reports show it */
	/* The files that are read before the planner asks for them. */
	const char *const *files;
	/* A scan plans a directory if a file name matches one of these globs.
	 */
	const char *const *patterns;
	enum chart_layout layout;
	const char *vendor_owner; /* the manifest's name in a vendor record */

	/*
	 * A kind with markers is planned once for each work tree, from all the
	 * files whose text has one of them. The paths are globs for the names
	 * of such a file's directory and of the file.
	 */
	const char *const *markers;
	const char *const *paths;
	/* Marks the files, anywhere in the tree, that those files refer to. */
	const char *source_marker;
};

/* A directory may hold only one of these files. */
extern const char *const kustomization_names[];

/* Any of these files may hold a Kubernetes resource. */
extern const char *const resource_paths[];

/*
 * A row has the kind's constant, its planner, and the fields of its struct
 * manifest_kind. Only the worker expands the planner's name.
 */
#define MANIFEST_KINDS(ROW)                                                    \
	ROW(PLAN_KUSTOMIZE, plan_kustomize, .name = "kustomize",               \
	    .files = kustomization_names, .patterns = kustomization_names,     \
	    .layout = LAYOUT_UNPACKED, .vendor_owner = "kustomization")        \
	ROW(PLAN_HELM, plan_helm, .name = "helm",                              \
	    .files = WORDS(".helmignore", "Chart.yaml", "requirements.yaml",   \
			   "Chart.lock", "requirements.lock"),                 \
	    .patterns = WORDS("Chart.yaml", "requirements.yaml"),              \
	    .layout = LAYOUT_ARCHIVES, .vendor_owner = "Chart.yaml")           \
	ROW(PLAN_HELM_UPDATE, plan_helm_update, .name = "helm",                \
	    .layout = LAYOUT_ARCHIVES)                                         \
	ROW(PLAN_ARGOCD, plan_argocd, .name = "argocd",                        \
	    .markers = WORDS("argoproj.io/v1alpha1"), .paths = resource_paths) \
	ROW(PLAN_FLUX, plan_flux, .name = "flux",                              \
	    .markers = WORDS("helm.toolkit.fluxcd.io/v"),                      \
	    .paths = resource_paths,                                           \
	    .source_marker = "source.toolkit.fluxcd.io/v")                     \
	ROW(PLAN_HELMFILE, plan_helmfile, .name = "helmfile",                  \
	    .markers = WORDS("releases:", "helmfiles:", "bases:"),             \
	    .paths = WORDS("*/helmfile.y*ml", "*/helmfile.y*ml.gotmpl",        \
			   "helmfile.d/*.y*ml", "helmfile.d/*.y*ml.gotmpl"))   \
	ROW(PLAN_REFERENCE, plan_references, .name = "reference")

#define KIND_CONSTANT(constant, ...) constant,
enum plan_kind {
	MANIFEST_KINDS(KIND_CONSTANT) PLAN_KIND_COUNT
};

extern const struct manifest_kind manifest_kinds[PLAN_KIND_COUNT];

/* Whether a file name matches one of the kind's patterns. */
bool manifest_kind_matches(enum plan_kind kind, const char *name);

/* Whether the end of an absolute path matches one of the kind's paths. */
bool manifest_kind_matches_path(enum plan_kind kind, const char *path);
