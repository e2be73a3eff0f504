/* One request on its way through the resolver, and what the cache has for it.
 */
#pragma once

#include "fetch/worker/oci/shared_registry.h"
#include "fetch/worker/resolve/resolve.h"
#include "fetch/worker/resolve/source.h"
#include "index/chart_db.h"

/* Copy it to change the job or the times; the copy owns nothing. */
struct query {
	struct job job;
	struct request *request; /* an OCI name's tag is in its version */
	struct source *source;
	char *spec;	    /* names the version and the rule in the catalog */
	char *label;	    /* such as "demo 1.0.0", for messages */
	bool pinned;	    /* one version, and no range */
	bool rechecking;    /* asks the origin about what is cached */
	int64_t started;    /* by g_get_real_time() */
	int64_t not_before; /* what is older is not fresh */
};

/* For Helm repositories and registries. Makes no request. */
struct query *query_new(const struct job *job, const struct request *request,
			GError **error);
void query_free(struct query *query);

/* Whether the version is an OCI digest, whose content can never change. */
bool query_is_digest(const struct query *query);

/*
 * Whether a version is as good as it gets for a pinned wish. Helm settles for
 * 1.0.0+a when it cannot find 1.0.0+b, but an old index must not make us.
 */
bool query_is_met_by(const struct query *query, const char *version);

/* A copy for the first of several URLs, with its share of the time left. */
struct query query_share_time(const struct query *query, char **urls);

struct shared_key query_shared_key(const struct query *query,
				   const char *version);

/* The credential for a host other than the source's own. */
struct credential *query_credential(const struct query *query, const char *url,
				    GError **error);

/* Whether record, which may be NULL, meets the request's gate and digest rule.
 */
bool query_may_serve(const struct query *query, const struct record *record);

/*
 * These return a record that the request may be served, or NULL: the one that
 * its wish last came to, and that of a version.
 */
struct record *query_recall(const struct query *query,
			    struct cached_selection *selection);
struct record *query_find(const struct query *query, const char *version);

/* The record's archive, or NULL if that is missing or damaged. */
struct resolution *query_serve(const struct query *query,
			       const struct record *record,
			       enum provenance provenance);

/* Notes that the wish came to record at a time. Failure is only logged. */
void query_remember(const struct query *query, const struct record *record,
		    int64_t checked);

/* A resolution of record, with no archive or lease yet. */
struct resolution *resolution_new(const struct record *record,
				  enum provenance provenance);

typedef struct query query_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(query_t, query_free)
