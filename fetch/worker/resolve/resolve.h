/*
 * The resolver turns a request into a chart's archive. It decides when the
 * cache may answer, when the origin is asked, and what is served if that fails.
 */
#pragma once

#include "base/digest.h"
#include "base/request.h"
#include "fetch/protocol/calls.h"
#include "fetch/worker/common/job.h"

#include <glib.h>

/* What resolve_follow_up() has to do. */
enum follow_up {
	FOLLOW_UP_RECHECK = 1 << 0, /* pinned-ttl has passed */
	FOLLOW_UP_RETRY = 1 << 1,   /* the origin was too slow to wait for */
	FOLLOW_UP_SHARE = 1 << 2,
	FOLLOW_UP_TRIM = 1 << 3,
	FOLLOW_UP_DEPENDENCIES = 1 << 4, /* theirs; it has none of its own */
};

struct resolution {
	char *selected;	 /* the version as the source spells it */
	char *file_name; /* as Helm would save it */
	char *manifest;	 /* "sha256:..." of an OCI manifest, if it is known */
	struct digest_hex source; /* the key that it was fetched under */
	struct digest digest;
	GBytes *archive; /* verified; may be NULL if known or unpacked */
	int lease;	 /* a shared flock() on it holds off eviction; or -1 */
	enum provenance provenance;
	unsigned follow_ups;
	struct lock_entry *lock_entry; /* if the request wants one */
	GPtrArray *dependencies; /* of a chart packaged from git; or NULL */
};

/*
 * Blocks, at most until the job's deadline. Logs what it fetches. A cached
 * archive that the job knows is leased but not read. The caller counts hits,
 * misses and stale serves.
 */
struct resolution *resolve_chart(const struct job *job,
				 const struct request *request, GError **error);

/*
 * Does the work that need not delay the answer: rechecks a pinned version,
 * publishes to the shared registry and trims the cache. Blocks; give the job a
 * new deadline.
 */
void resolve_follow_up(const struct job *job, const struct request *request,
		       const struct resolution *resolution);

/* Records a chart that has been packaged into parent. Takes the other two. */
void resolution_add_dependency(struct resolution *parent,
			       struct request *request,
			       struct resolution *resolution);
void resolution_free(struct resolution *resolution);

typedef struct resolution resolution_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(resolution_t, resolution_free)
