/* One request on its way through the resolver, and what the cache has for it.
 */
#pragma once

#include "fetch/worker/oci/shared_registry.h"
#include "fetch/worker/resolve/resolve.h"
#include "fetch/worker/resolve/source.h"
#include "index/chart_db.h"

/* Copy it to change the job or the times; the copy owns nothing. */
struct lookup {
	struct job job;
	struct request *request; /* an OCI name's tag is in its version */
	struct source *source;
	char *wish;	    /* names the version and the rule in the catalog */
	char *label;	    /* such as "demo 1.0.0", for messages */
	bool pinned;	    /* one version, and no range */
	bool rechecking;    /* asks the origin about what is cached */
	int64_t started;    /* by g_get_real_time() */
	int64_t not_before; /* what is older is not fresh */
};

/* For Helm repositories and registries. Makes no request. */
struct lookup *lookup_new(const struct job *job, const struct request *request,
			  GError **error);
void lookup_free(struct lookup *lookup);

/* Whether the version is an OCI digest, whose content can never change. */
bool lookup_is_digest(const struct lookup *lookup);

/*
 * Whether a version is as good as it gets for a pinned wish. Helm settles for
 * 1.0.0+a when it cannot find 1.0.0+b, but an old index must not make us.
 */
bool lookup_is_met_by(const struct lookup *lookup, const char *version);

/* A copy for the first of several URLs, with its share of the time left. */
struct lookup lookup_share_time(const struct lookup *lookup, char **urls);

struct shared_key lookup_shared_key(const struct lookup *lookup,
				    const char *version);

/* The credential for a host other than the source's own. */
struct credential *lookup_credential(const struct lookup *lookup,
				     const char *url, GError **error);

/* Whether record, which may be NULL, meets the request's gate and digest rule.
 */
bool lookup_may_serve(const struct lookup *lookup, const struct record *record);

/*
 * These return a record that the request may be served, or NULL: the one that
 * its wish last came to, and that of a version.
 */
struct record *lookup_recall(const struct lookup *lookup,
			     struct choice *choice);
struct record *lookup_find(const struct lookup *lookup, const char *version);

/* The record's archive, or NULL if that is missing or damaged. */
struct resolution *lookup_serve(const struct lookup *lookup,
				const struct record *record,
				enum provenance provenance);

/* Notes that the wish came to record at a time. Failure is only logged. */
void lookup_remember(const struct lookup *lookup, const struct record *record,
		     int64_t checked);

/* A resolution of record, with no archive or lease yet. */
struct resolution *resolution_new(const struct record *record,
				  enum provenance provenance);

typedef struct lookup lookup_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(lookup_t, lookup_free)
