/*
 * A query is a request that the resolver has parsed and matched to its source.
 * These functions read and write what the cache has for it.
 */
#pragma once

#include "fetch/worker/resolve/resolve.h"
#include "fetch/worker/resolve/source.h"
#include "index/chart_db.h"

/* A shallow copy may be given another deadline. It owns nothing. */
struct query {
	struct job job;
	struct request *request; /* an OCI name's tag is in its version */
	struct source *source;
	struct signature_check *signature_check; /* or NULL */
	char *spec;	/* the version spec, a key in the chart database */
	char *label;	/* such as "demo 1.0.0", for messages */
	bool pinned;	/* an exact version, not a range */
	bool immutable; /* the version is a digest */
	bool locked;	/* only an archive with locked_digest will do */
	struct digest locked_digest;
	bool rechecking;    /* a cached version is being revalidated */
	int64_t started;    /* by g_get_real_time() */
	int64_t not_before; /* an older index or selection has expired */
	int64_t refreshed;  /* when "chartfs refresh" last named it, or 0 */
	/* Before serving, ask unless the origin has confirmed it since; or 0.
	 */
	int64_t confirm_since;
	bool wants_index_text; /* see index_text.h */
	bool has_fallback;     /* the cache can answer if the origin fails */
};

/* For kinds of source that have list(). Makes no network request. */
struct query *query_new(const struct job *job, const struct request *request,
			GError **error);
void query_free(struct query *query);

/*
 * False if the query pins build metadata that version lacks. Helm accepts
 * 1.0.0+a when it cannot find 1.0.0+b, but we may do so only on the word of a
 * fresh index.
 */
bool query_is_met_by(const struct query *query, const char *version);

/* A copy whose deadline leaves equal time for each of the URLs. */
struct query query_share_time(const struct query *query, char **urls);

/* The credential for a host other than the source's own. */
struct credential *query_credential(const struct query *query, const char *url,
				    GError **error);

/*
 * Whether record, which may be NULL, satisfies any lock, the source's keys and
 * "digest = enforce", and the query has any second credential that downloading
 * it took.
 */
bool query_may_serve(const struct query *query, const struct record *record);

/*
 * These return a record that query_may_serve() allows, or NULL: the one last
 * selected for the version spec, and the one for a given version.
 */
struct record *query_recall(const struct query *query,
			    struct cached_selection *selection);
struct record *query_find(const struct query *query, const char *version);

/* The record's archive, or NULL if that is missing or damaged. */
struct resolution *query_serve(const struct query *query,
			       const struct record *record,
			       enum provenance provenance);

/* Stores record as the selection for the version spec. Only logs a failure. */
void query_remember(const struct query *query, const struct record *record,
		    int64_t checked);

/* A resolution of record, with no archive or lease yet. */
struct resolution *query_resolution(const struct query *query,
				    const struct record *record,
				    enum provenance provenance);

typedef struct query query_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(query_t, query_free)
