/* The projection's state, for projection.c, lookup.c and readdir.c alone. */
#pragma once

#include "fs/projection/helm.h"
#include "fs/projection/kustomize.h"
#include "fs/projection/projection.h"

struct projection {
	const struct filesystem_options *mount;
	struct backing *backing;
	struct nodes *nodes;
	struct plan_table *plans;
	struct slots *slots;
	struct kustomize_projection kustomize;
	struct helm_projection *helm;
};

/* The chart whose charts/ path would be, or NULL if its name is another. */
char *projection_chart_of(const char *path);

/* Records the kustomization beside path, if that is a charts/ with one. */
void projection_plan_beside(struct projection *self,
			    const struct caller *caller, struct node *parent,
			    const char *path);
