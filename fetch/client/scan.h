/* Finds and plans the manifests under the paths that a command was given. */
#pragma once

#include "fetch/client/engine.h"
#include "fetch/client/worktree_find.h"
#include "fetch/protocol/plan.h"

/*
 * Starts the name of a directory that a command writes in before it renames.
 * A scan skips it, and so does Helm, because of the dot.
 */
#define SCAN_SCRATCH ".chartfs-stage-"

/* A plan, with the tree that its paths are relative to. */
struct scanned_dir {
	const struct worktree *tree;
	struct plan *plan;
};

struct scan {
	GPtrArray *dirs;       /* struct scanned_dir *, in the order found */
	GPtrArray *trees;      /* struct worktree *, which dirs borrow */
	struct search *search; /* how it was made, so that it can be extended */
};

enum scan_scope {
	SCAN_PROJECTED, /* only the kinds of manifest that a mount reads */
	SCAN_ALL,
};

/* What SCAN_ALL looks for, for people. */
#define SCAN_SUBJECTS \
	"kustomizations, Chart.yaml dependencies, Argo CD Applications, Flux HelmReleases and helmfiles"

/*
 * Plans every manifest at or below each of paths (NULL-terminated), and the
 * local bases that kustomizations among them name. A path may also be a
 * manifest itself. Links to directories, .git, and charts that Helm
 * loads with an outer chart are not searched. Works the same on a mount, and
 * makes no request. A manifest that is invalid gives a plan that says so; a
 * path that cannot be read is an error.
 */
struct scan *scan_new(struct engine *engine, char *const *paths,
		      enum scan_scope scope, GError **error);
void scan_free(struct scan *scan);

/*
 * Adds the manifest of a kind in a directory of the work tree at root, and what
 * that names. Fails if there is none.
 */
bool scan_add_base(struct scan *scan, const char *root, const char *directory,
		   enum plan_kind kind, GError **error);

/*
 * Adds charts and remote bases that a command line names. repository and
 * version may be NULL. Fails if one of references is malformed.
 */
bool scan_add_references(struct scan *scan, char *const *references,
			 const char *repository, const char *version,
			 GError **error);

/*
 * Returns the declarations (struct chart_decl *, borrowed) of all the unpacked
 * charts in tree, for chart_decl_pick().
 */
GPtrArray *scan_decls(const struct scan *scan, const struct worktree *tree);

/*
 * Whether a real file or directory is at path. On a mount, this neither takes
 * a projection for one nor makes the mount fetch it.
 */
bool scan_is_real(const struct worktree *tree, const char *path);

typedef struct scan scan_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(scan_t, scan_free)
