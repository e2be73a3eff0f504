/* The projection's state, for the files that implement projection.h. */
#pragma once

#include "fs/projection/helm.h"
#include "fs/projection/kustomize.h"
#include "fs/projection/projection.h"

#define CHART_NAME "Chart.yaml"

struct projection {
	const struct filesystem_options *mount;
	struct backing *backing;
	struct nodes *nodes;
	struct callers *callers;
	struct renders *renders;
	struct plan_table *plans;
	struct slots *slots;
	struct blind_builds *blind;
	struct pulls *pulls;
	struct kustomize_projection kustomize;
	struct helm_projection *helm;
};

/* The chart whose charts/ path would be, or NULL if its name is another. */
char *projection_chart_of(const char *path);

/* Records the kustomization beside path, if that is a charts/ with one. */
void projection_plan_beside(struct projection *self,
			    const struct caller *caller, struct node *parent,
			    const char *path);

bool projection_has_file(struct projection *self, struct node *directory,
			 const char *name);
