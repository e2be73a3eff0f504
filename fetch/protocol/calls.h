/*
 * What the engine can ask of its worker, and the GVariant type of each
 * call and reply. A _FORMAT is a _TYPE as g_variant_new() and
 * g_variant_get() spell it.
 */
#pragma once

#include "base/digest.h"
#include "fetch/protocol/snapshot.h"

#include <glib.h>

/* The engine runs this program again under this name. */
#define WORKER_NAME "chartfs-worker"
/* The worker runs it under this name, to probe an origin. */
#define PROBE_NAME "chartfs-probe"

/* Where a fetched chart came from. */
enum provenance {
	FROM_CACHE,
	FROM_ORIGIN, /* or a mirror of it */
	FROM_SHARED,
	FROM_STALE_CACHE, /* the origin failed or dropped it */
};

/*
 * A chart id: the archive's digest, its file name and the selected version.
 * Charts with equal ids are interchangeable.
 */
#define CHART_ID_TYPE "(sayay)"
#define CHART_ID_FORMAT "(s^ay^ay)"

/* Returns a full reference. */
GVariant *chart_id_new(const struct digest *digest, const char *file_name,
		       const char *selected);

/* A MESSAGE_FETCH: the request, and the ids of the charts the engine has. */
#define FETCH_REQUEST_TYPE "(va" CHART_ID_TYPE ")"

/* Each file's path, and its offset and size in FD_CONTENT. */
#define FILES_TYPE "a(aytt)"
#define FILE_FORMAT "(^aytt)"

/* Name, version, OCI manifest, archive size and files. */
#define CONTENTS_TYPE "(ayayayt" FILES_TYPE ")"
#define CONTENTS_FORMAT "(^ay^ay^ayt@" FILES_TYPE ")"

/*
 * The provenance and the id; the contents too, unless the engine has them;
 * whether a credential that is limited to projects was used; and the entry for
 * a lock, if the request wants one.
 */
#define FETCH_REPLY_TYPE "(u" CHART_ID_TYPE "m" CONTENTS_TYPE "bmay)"
#define FETCH_REPLY_FORMAT "(u@" CHART_ID_TYPE "m@" CONTENTS_TYPE "bm^ay)"

/* The descriptors that come with that reply. */
enum {
	FD_CONTENT, /* the archive, followed by each unpacked file */
	FD_LEASE,
};

/* A MESSAGE_CALL. */
enum engine_call {
	CALL_PLAN,
	CALL_PLAN_FILES, /* the same, with time for a whole work tree */
	CALL_GIT,	 /* see git_call.h */
	CALL_LISTING,
	CALL_REPOSITORIES,
	CALL_LOCK,
	/* fetch/client/helm_call.h describes these. */
	CALL_HELM_ENTRIES,
	CALL_HELM_ADD,
	CALL_HELM_INDEX,
	CALL_HELM_SELECT,
	CALL_HELM_LOGIN,
	CALL_DIAGNOSE, /* see diagnosis.h */
};

static inline bool call_uses_network(enum engine_call call)
{
	return call == CALL_HELM_INDEX || call == CALL_HELM_LOGIN ||
	       call == CALL_GIT || call == CALL_DIAGNOSE;
}

/*
 * CALL_PLAN takes the kind of plan, the repositories of a mount's caller, the
 * project, the directory, the plan's files and sources, and a snapshot. The
 * reply is a PLAN_TYPE, or a QUERIES_TYPE if the snapshot lacks files.
 */
#define PLAN_CALL_TYPE "(umaaymayayaayaay" SNAPSHOT_TYPE ")"
#define DECL_TYPE "(ayuaymaymaymvmvmaybmaymaymaybbbb)"
#define DECL_FORMAT "(^ayu^aym^aym^aymvmvm^aybm^aym^aym^aybbbb)"
#define REMOTE_BASE_TYPE "(ayuaymayaybb)"
#define REMOTE_BASE_FORMAT "(^ayu^aym^ay^aybb)"
#define PACKAGE_TYPE "(ayayayay)"
#define VENDORED_TYPE "(ayayaybaybb)"
#define VENDORED_FORMAT "(^ay^ay^ayb^aybb)"
#define PLAN_TYPE \
	"(maymaybbbbbbaaya" REMOTE_BASE_TYPE "a" DECL_TYPE "a" VENDORED_TYPE ")"
#define PLAN_FORMAT                                           \
	"(m^aym^aybbbbbb^aaya" REMOTE_BASE_TYPE "a" DECL_TYPE \
	"a" VENDORED_TYPE ")"

/*
 * The reply to CALL_LISTING: the cached charts, sorted, as source URL, name,
 * version and file name. The URL is spelled as by url_identity(), and never
 * includes the chart's name.
 */
#define LISTING_TYPE "(a(ssss))"

/*
 * CALL_LOCK takes Chart.yaml, any requirements.yaml, any lock that is to be
 * replaced, the versions and the project.
 */
#define LOCK_CALL_FORMAT "(@aym@aym@ay^aaym^ay)"
