/*
 * The directories whose manifests are in use, what each declares, and which
 * paths that concerns. Paths are relative to the mount.
 *
 * Every function is safe from any thread. Those that return plans may block
 * briefly for the worker, so the engine's callbacks must not call them.
 */
#pragma once

#include "fetch/protocol/plan.h"
#include "fs/fuse/caller.h"
#include "fs/fuse/filesystem.h"

struct plan_table;

/* What one directory's manifests say now. Immutable and reference-counted. */
struct current_plan {
	struct plan *plan;
	char *directory;
	char *root; /* of the work tree, which the plan's paths start from */
};

/* mount must outlast the table. */
struct plan_table *plan_table_new(const struct filesystem_options *mount);
void plan_table_free(struct plan_table *plans);

/* Rebuilds a new table from its records, and plans its kustomizations again. */
void plan_table_restore(struct plan_table *plans);

/* Says that some file may have changed. Takes no lock. */
void plan_table_invalidate(struct plan_table *plans);

/* Records a directory, and returns what it declares or NULL. */
struct current_plan *plan_table_get(struct plan_table *plans,
				    const struct caller *caller,
				    enum plan_kind kind, const char *directory);

/*
 * Plans a Helm chart with the caller's project and its own repositories: name,
 * URL, name, URL and so on. The table does not keep the result, which may be
 * NULL.
 */
struct current_plan *plan_table_plan_privately(struct plan_table *plans,
					       const struct caller *caller,
					       const char *chart,
					       char **repositories);

/* Records a kustomization that the caller has opened to build it. */
void plan_table_open(struct plan_table *plans, const struct caller *caller,
		     const char *directory);

/* Whether some kustomization declares a chart at or below path. Never blocks.
 */
bool plan_table_declares_below(struct plan_table *plans, const char *path);

/* Whether some kustomization declares a chart right at path. Never blocks. */
bool plan_table_declares_at(struct plan_table *plans, const char *path);

/* Where a kustomization declares a chart, as seen from some path. */
enum plan_scope {
	SCOPE_AT,
	SCOPE_BELOW,
	SCOPE_COUNT,
};

/* Gets a borrowed plan; returning false ends the visit. */
typedef bool plan_table_visitor(struct current_plan *current, bool removed,
				void *data);

/*
 * Visits the kustomizations that declare a chart in scope, the latest opened
 * first. Of those that declare the same charts there, only the first is
 * visited. The others need no check, since a build opens its kustomization
 * before it looks. removed says that path has been deleted since that one was
 * opened.
 */
void plan_table_visit(struct plan_table *plans, const struct caller *caller,
		      const char *path, enum plan_scope scope,
		      plan_table_visitor *visit, void *data);

/* The directories of the kustomizations through which caller reached base. */
GPtrArray *plan_table_overlays(struct plan_table *plans,
			       const struct caller *caller, const char *base);

/* Notes that path has been deleted. Never blocks. */
void plan_table_remove(struct plan_table *plans, const char *path);

/* Forgets the directories that nobody has used for a while. */
void plan_table_sweep(struct plan_table *plans);

struct current_plan *current_plan_ref(struct current_plan *current);
void current_plan_unref(struct current_plan *current);

/* The first declared chart that some kustomize looks for at path, or NULL. */
const struct chart_decl *current_plan_find(const struct current_plan *current,
					   const char *path);

/* A path of the mount as the plan spells it; NULL if outside its tree. */
const char *current_plan_locate(const struct current_plan *current,
				const char *path);

typedef struct current_plan current_plan_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(current_plan_t, current_plan_unref)
