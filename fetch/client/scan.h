/* Finding the manifests under the paths that a command was given. */
#pragma once

#include "fetch/client/engine.h"
#include "fetch/protocol/plan.h"

/*
 * Starts the name of a directory that a command writes in before it renames.
 * No survey searches it, and Helm passes over it for its dot.
 */
#define SURVEY_SCRATCH ".chartfs-stage-"

/* A plan, with the tree that its paths are relative to. */
struct site {
	const struct worktree *tree;
	struct plan *plan;
};

struct survey {
	GPtrArray *sites; /* struct site *, each once, in the order found */
	GPtrArray *trees; /* struct worktree *, which the sites borrow */
};

/*
 * Plans every manifest at or below each of paths (NULL-terminated), and the
 * local bases that kustomizations among them name. A path may also be a
 * manifest itself. Links to directories, .git and subcharts are not
 * searched. Works the same on a mount, and makes no request. A manifest that is
 * invalid gives a plan that says so; a path that cannot be read is an error.
 */
struct survey *survey_new(struct engine *engine, char *const *paths,
			  GError **error);
void survey_free(struct survey *survey);

/*
 * The kustomize claims (struct claim *, borrowed) of all the sites in tree, for
 * claim_pick().
 */
GPtrArray *survey_claims(const struct survey *survey,
			 const struct worktree *tree);

/*
 * Whether a real file or directory is at path. On a mount, this neither takes
 * a projection for one nor makes the mount fetch it.
 */
bool survey_is_real(const struct worktree *tree, const char *path);

/*
 * The git work tree around directory; else the mount, or else the whole
 * filesystem. Sets *relative to the path of directory in it.
 */
struct worktree *survey_open_tree(const char *directory, char **relative,
				  GError **error);
void survey_close_tree(struct worktree *tree);

typedef struct survey survey_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(survey_t, survey_free)
