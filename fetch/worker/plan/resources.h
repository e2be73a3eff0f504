/* Reads the Kubernetes resources of one API group from the files of a plan. */
#pragma once

#include "fetch/worker/plan/declare.h"

/* Its strings are NULL if it lacks them. */
struct resource {
	const struct document *document;
	const struct value *root;
	const char *kind; /* never NULL */
	const char *name;
	const char *namespace; /* also NULL if it is templated */
	bool is_planned;       /* it is in the plan's files, not its sources */
};

struct resources {
	GPtrArray *list; /* struct resource *, in the files' order */
	GPtrArray *documents;
	GTree *by_name;
};

/*
 * Reads those whose apiVersion has group in it, from Lists too. A file that
 * cannot be read is declared as skipped. So is a document that does not parse,
 * if it seems to be of one of kinds.
 */
struct resources *resources_read(struct plan *plan, struct snapshot *snapshot,
				 const struct limits *limits, const char *group,
				 const char *const *kinds);
void resources_free(struct resources *resources);

struct field resource_field(const struct resource *resource, const char *path);

/* Every struct resource * of a kind and a name, which may be NULL. */
const GPtrArray *resources_named(const struct resources *resources,
				 const char *kind, const char *name);

/*
 * Returns the resources (borrowed) that from may mean by a kind, a name and a
 * namespace. Only those that have the field at path count, since a patch has
 * the name too. kustomize may set namespaces later, so one that is not given
 * matches any. An equal namespace wins, and then the nearest file.
 */
GPtrArray *resources_find(const struct resources *resources,
			  const struct resource *from, const char *kind,
			  const char *name, const char *namespace,
			  const char *path);

/* The first resource that has the field at path and that patch may change. */
const struct resource *resources_find_patched(const struct resources *resources,
					      const struct resource *patch,
					      const char *path);

/* The field of patch, or else that of base, which may be NULL. */
struct field resource_patched_field(const struct resource *patch,
				    const struct resource *base,
				    const char *path);

typedef struct resources resources_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(resources_t, resources_free)
