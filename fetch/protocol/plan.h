/*
 * What the manifests of one directory declare: immutable, reference-counted,
 * made by the worker from the files' bytes. Paths are relative to the work
 * tree's root, with symbolic links resolved.
 */
#pragma once

#include "base/request.h"
#include "fetch/protocol/chart.h"

#include <glib.h>

enum plan_kind {
	PLAN_KUSTOMIZE, /* the kustomization, with the generators it names */
	PLAN_HELM,	/* Chart.yaml or requirements.yaml, with its lock */
};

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
	 * For kustomize. A local or refused claim has these too wherever they
	 * can be known, since it keeps others off its path.
	 */
	char *home;  /* chartHome */
	char *path;  /* where kustomize 5.3 and later look */
	char *alias; /* where older ones look, if that differs */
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
	bool downloaded; /* it stands for a claim that has a request */
};

struct snapshot;

struct plan {
	enum plan_kind kind;
	char *directory;
	GPtrArray *decls; /* struct chart_decl *, in the manifest's order */
	/*
	 * Why the plan as a whole serves nothing, or NULL. A Helm plan has one
	 * unless there is at least one archive to add to charts/.
	 */
	char *refusal;
	bool invalid; /* the refusal is a fault in the manifest */

	/*
	 * For kustomize: the local directories that resources, components and
	 * bases name. A hint, which plan_is_current() does not vouch for.
	 * NULL-terminated, and never NULL.
	 */
	char **bases;

	/* For Helm. */
	GPtrArray *vendored_charts; /* struct vendored_chart * */
	bool locked;		    /* a lock file chose the versions */
	/*
	 * The claims say all that "helm dependency build" would write. If
	 * there is a refusal all the same, it is about real files in charts/.
	 */
	bool complete;

	struct snapshot *snapshot; /* what it was made from */
	int64_t expires; /* by g_get_monotonic_time(), or 0 for never */
};

/* For the planner: an empty plan, and a claim or copy that it owns. */
struct plan *plan_new(enum plan_kind kind, const char *directory);
struct chart_decl *plan_add_decl(struct plan *plan, const char *file,
				 unsigned line, const char *name);
struct vendored_chart *plan_add_vendored(struct plan *plan, const char *file);

/* Whether text is one component of a path, and a sane one. */
bool plan_is_file_name(const char *text);

/* Sets CHARTFS_ERROR_NOT_FOUND for a kind that needs a Helm plugin. */
bool plan_check_repository(const char *url, GError **error);

/* Whether two URLs spell one repository, with the same credentials. */
bool plan_same_repository(const char *a, const char *b);

struct plan *plan_ref(struct plan *plan);
void plan_unref(struct plan *plan);

/*
 * Of kustomize claims from any number of manifests, the one to serve at path.
 * Returns NULL if there is none, and then sets *why (if why is not NULL) when
 * some claim does name path.
 */
const struct chart_decl *chart_decl_pick(const GPtrArray *decls,
					 const char *path, char **why);

/* Whether two claims would be served the same chart. */
bool chart_decl_equivalent(const struct chart_decl *a,
			   const struct chart_decl *b);

/* Whether two plans would be served the same charts. */
bool plan_equivalent(const struct plan *a, const struct plan *b);

/* Whether helm would have unpacked chart at a kustomize claim's path. */
bool chart_decl_accepts(const struct chart_decl *decl,
			const struct chart *chart, GError **error);

/* Whether copy has a name and version that a Helm claim's archive may have. */
bool vendored_chart_stands_for(const struct vendored_chart *vendored,
			       const struct chart_decl *decl);

/* A current copy that stands for claim, or NULL. */
const struct vendored_chart *plan_find_vendored(const struct plan *plan,
						const struct chart_decl *decl);

/*
 * The archives (struct chart *) that a Helm plan adds to charts/, each once.
 * fetched has the chart for each claim with a request, and NULL for the rest.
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

typedef struct plan plan_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(plan_t, plan_unref)
