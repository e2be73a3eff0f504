/*
 * A plan lists the charts that the manifests of one directory declare, or
 * those of a list of files. The worker makes it; afterwards it is immutable and
 * reference-counted. Paths are relative to the work tree's root, with symbolic
 * links resolved.
 */
#pragma once

#include "base/request.h"
#include "fetch/protocol/chart.h"
#include "fetch/protocol/manifest_kind.h"
#include "fetch/protocol/remote_base.h"

#include <glib.h>

/* One declared chart. */
struct chart_decl {
	char *file;
	unsigned line;
	char *name;
	char *repository;	 /* as declared, but safe to show; or NULL */
	char *version;		 /* as declared, or NULL */
	struct request *request; /* NULL if nothing is to be fetched */
	struct chart *packaged;	 /* a file:// dependency, else NULL */
	char *refusal;		 /* why nothing is served, or NULL */
	bool invalid;		 /* the refusal is a fault in the manifest */

	/*
	 * For LAYOUT_UNPACKED. A local or refused chart has these too, where
	 * they are known, so that no other chart is served at its path.
	 */
	char *home;  /* chartHome */
	char *path;  /* where kustomize 5.3 and later look */
	char *alias; /* where older ones look, if that differs */
	/*
	 * Only some versions of kustomize honour the request's devel. They all
	 * choose the same chart unless that request finds a prerelease.
	 */
	bool stable_only;

	/* For LAYOUT_NONE, where path is that of a local chart. */
	bool locked;	   /* a lock file chose the request's version */
	bool any_artifact; /* it need not be a chart */
	bool is_index;	   /* only the request's repository counts */
};

/* A real chart in a Helm chart's charts/. */
struct vendored_chart {
	char *file; /* its name there */
	char *name;
	char *version;
	bool unpacked;
	struct digest digest; /* of an archive */
	/*
	 * Whether "helm dependency build" would leave it as it is, provided
	 * that a download of the same name has the same digest.
	 */
	bool current;
	bool downloaded; /* it matches a declaration that has a request */
};

struct snapshot;

struct plan {
	enum plan_kind kind;
	char *directory;
	/*
	 * For a kind with markers: the files to plan, and the other files that
	 * they may refer to. Only the worker's copy has them.
	 */
	char **files;
	char **sources;
	GPtrArray *decls; /* struct chart_decl *, in the manifest's order */
	/*
	 * struct chart_decl * for each repository that the tool will give to
	 * "helm repo add". In the worker's copy they are among decls.
	 */
	GPtrArray *indexes;
	/*
	 * Why the plan as a whole serves nothing, or NULL. A Helm plan has one
	 * unless there is at least one archive to add to charts/.
	 */
	char *refusal;
	bool invalid; /* the refusal is a fault in the manifest */

	/*
	 * For kustomize: the local directories that resources, components and
	 * bases name. They are a hint: plan_is_current() does not check them.
	 * NULL-terminated, and never NULL.
	 */
	char **bases;
	char **resource_files;	 /* likewise, the files that they name */
	GPtrArray *remote_bases; /* struct remote_base * */

	/* For LAYOUT_ARCHIVES. */
	GPtrArray *vendored_charts; /* struct vendored_chart * */
	bool locked;		    /* a lock file chose the versions */
	bool enclosed; /* an outer chart loads this one, so it is refused */
	bool names_repositories; /* some dependency has an "@name" */
	/*
	 * The declarations cover all that "helm dependency build" would write.
	 * Any refusal is then about the real files in charts/.
	 */
	bool complete;
	/* Why chartfs.lock rules out what charts/ holds, or NULL. */
	char *lock_fault;

	struct snapshot *snapshot; /* what it was made from */
	int64_t expires; /* by g_get_monotonic_time(), or 0 for never */
};

static inline enum chart_layout plan_layout(const struct plan *plan)
{
	return manifest_kinds[plan->kind].layout;
}

/* These build a plan, which owns what is added to it. */
struct plan *plan_new(enum plan_kind kind, const char *directory);
struct chart_decl *plan_add_decl(struct plan *plan, const char *file,
				 unsigned line, const char *name);
struct vendored_chart *plan_add_vendored(struct plan *plan, const char *file);

/*
 * Declares a chart of LAYOUT_NONE, with its request or else a refusal. With an
 * oci:// repository, name may have slashes and a tag, or be NULL if the URL
 * ends in it. version may be NULL.
 */
struct chart_decl *plan_add_request(struct plan *plan, const char *file,
				    unsigned line, const char *repository,
				    const char *name, const char *version);

/* Takes base. */
void plan_add_remote_base(struct plan *plan, const char *file, unsigned line,
			  struct remote_base *base);

/* Whether text is one path component, in UTF-8 with no control characters. */
bool plan_is_file_name(const char *text);

/* Sets CHARTFS_ERROR_NOT_FOUND for a kind that needs a Helm plugin. */
bool plan_check_repository(const char *url, GError **error);

/* Whether two URLs spell one repository, with the same credentials. */
bool plan_same_repository(const char *a, const char *b);

struct plan *plan_ref(struct plan *plan);
void plan_unref(struct plan *plan);

/*
 * Chooses the chart to serve at path, among the declarations of any number of
 * manifests. Returns NULL if there is none. If a declaration does name path,
 * it then sets *why, unless why is NULL.
 */
const struct chart_decl *chart_decl_pick(const GPtrArray *decls,
					 const char *path, char **why);

/*
 * The same for a path that is only meant for kustomize 5.3 and later, where it
 * does not matter what older ones expect there.
 */
const struct chart_decl *chart_decl_pick_for_new(const GPtrArray *decls,
						 const char *path, char **why);

/* Whether a tool must never pull the declared chart itself. */
bool chart_decl_is_strict(const struct chart_decl *decl,
			  const struct config *config);

/* Whether that is so for any of the plan's. */
bool plan_is_strict(const struct plan *plan, const struct config *config);

/* Whether two declarations would be served the same chart. */
bool chart_decl_equivalent(const struct chart_decl *a,
			   const struct chart_decl *b);

/* Whether two plans would be served the same charts. */
bool plan_equivalent(const struct plan *a, const struct plan *b);

/*
 * Whether helm would have unpacked chart at the declaration's path. Sets
 * CHARTFS_ERROR_NOT_FOUND if that depends on the version of kustomize.
 */
bool chart_decl_accepts(const struct chart_decl *decl,
			const struct chart *chart, GError **error);

/* Whether vendored has a name and a version that satisfy a dependency. */
bool vendored_chart_satisfies(const struct vendored_chart *vendored,
			      const struct chart_decl *decl);

/* Whether charts/ holds nothing by the name of some dependency. */
bool plan_lacks_dependency(const struct plan *plan);

/* Returns a current vendored chart that satisfies decl, or NULL. */
const struct vendored_chart *plan_find_vendored(const struct plan *plan,
						const struct chart_decl *decl);

/*
 * The archives (struct chart *) that a Helm plan adds to charts/, each once.
 * fetched has the chart for each declaration with a request, and else NULL.
 * Fails unless the result is what "helm dependency build" would leave.
 */
GPtrArray *plan_archives(const struct plan *plan, struct chart *const *fetched,
			 GError **error);

/*
 * The same for a complete plan, whatever charts/ holds: every archive that
 * "helm dependency build" would write.
 */
GPtrArray *plan_downloads(const struct plan *plan, struct chart *const *fetched,
			  GError **error);

/* Returns the chart among those whose archive is named file, or NULL. */
struct chart *plan_find_archive(const GPtrArray *charts, const char *file);

typedef struct plan plan_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(plan_t, plan_unref)
