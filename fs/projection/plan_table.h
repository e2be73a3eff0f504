/*
 * The directories whose manifests are in use, what each declares, and which
 * paths that concerns. Paths are relative to the mount.
 *
 * Every function is safe from any thread. Those that return declarations may
 * block briefly for the worker, so the engine's thread must not call them.
 */
#pragma once

#include "fetch/protocol/plan.h"
#include "fs/fuse/caller.h"
#include "fs/fuse/filesystem.h"

struct sites;

/* What one directory's manifests say now. Immutable and reference-counted. */
struct declaration {
	struct plan *plan;
	char *directory;
	char *root; /* of the work tree, which the plan's paths start from */
};

/* mount must outlast the sites. */
struct sites *sites_new(const struct filesystem_options *mount);
void sites_free(struct sites *sites);

/* Says that some file may have changed. Takes no lock. */
void sites_doubt(struct sites *sites);

/* Records a directory, and returns what it declares or NULL. */
struct declaration *sites_declare(struct sites *sites,
				  const struct caller *caller,
				  enum plan_kind kind, const char *directory);

/* Records a kustomization that the caller has opened to build it. */
void sites_open(struct sites *sites, const struct caller *caller,
		const char *directory);

/* Whether some kustomization had a claim at or below path. Never blocks. */
bool sites_concern(struct sites *sites, const char *path);

/* Whether some kustomization had a claim right at path. Never blocks. */
bool sites_name(struct sites *sites, const char *path);

/* Gets a borrowed declaration; returning false ends the visit. */
typedef bool sites_visitor(struct declaration *declaration, bool removed,
			   void *data);

/*
 * Visits the kustomizations with a claim at or below path, the latest opened
 * first, or with exact only those with a claim right at path. removed says that
 * path has been deleted since that one was opened.
 */
void sites_visit(struct sites *sites, const struct caller *caller,
		 const char *path, bool exact, sites_visitor *visit,
		 void *data);

/* The directories of the kustomizations through which caller reached base. */
GPtrArray *sites_overlays(struct sites *sites, const struct caller *caller,
			  const char *base);

/* Notes that path has been deleted. Never blocks. */
void sites_remove(struct sites *sites, const char *path);

/* Forgets the directories that nobody has used for a while. */
void sites_sweep(struct sites *sites);

struct declaration *declaration_ref(struct declaration *declaration);
void declaration_unref(struct declaration *declaration);

/* The first claim whose chart some kustomize looks for at path, or NULL. */
const struct claim *declaration_find(const struct declaration *declaration,
				     const char *path);

/* A path of the mount as the plan spells it; NULL if outside its tree. */
const char *declaration_locate(const struct declaration *declaration,
			       const char *path);

typedef struct declaration declaration_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(declaration_t, declaration_unref)
