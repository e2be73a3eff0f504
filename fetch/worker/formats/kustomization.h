/* Reads the charts and paths in a kustomization or a generator's config. */
#pragma once

#include "fetch/worker/formats/yaml_tree.h"

/* One declared chart. Its strings are NULL when empty or not given. */
struct kustomize_chart {
	unsigned line;
	const char *name; /* never NULL */
	const char *version;
	const char *repository;
	const char *home; /* never NULL */
	bool devel;
	bool from_generator; /* where kustomize ignores fields it does not know
			      */
};

struct kustomization {
	struct yaml_tree *tree; /* owns every string and value below */
	GPtrArray *charts;	/* struct kustomize_chart * */
	GPtrArray *resources;	/* struct value *: paths; includes "bases" */
	GPtrArray *components;	/* likewise */
	GPtrArray *generators;	/* likewise: paths, or configs written inline */
	/* The first field that can rewrite its resources' fields, or NULL. */
	const char *rewriting_field;
};

/* Errors start with "name:line: ". */
struct kustomization *kustomization_parse(const char *name, GBytes *bytes,
					  const struct limits *limits,
					  GError **error);
void kustomization_free(struct kustomization *kustomization);

/* Reads a stream of generator configs. The result has only charts. */
struct kustomization *
kustomization_parse_generators(const char *name, GBytes *bytes,
			       const struct limits *limits, GError **error);

/* Whether an entry of "generators" is a config, as opposed to a path. */
bool kustomization_is_inline(const char *text, const struct limits *limits);

typedef struct kustomization kustomization_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(kustomization_t, kustomization_free)
