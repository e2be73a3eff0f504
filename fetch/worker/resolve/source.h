/*
 * A source is a place that charts come from, as seen with one credential. Each
 * kind of source is a table of operations, defined in its own source_*.c.
 */
#pragma once

#include "base/config.h"
#include "base/url.h"
#include "fetch/worker/auth/credentials.h"

struct download;
struct index_entries;
struct index_entry;
struct query;
struct record;
struct source;

/*
 * A kind either sets resolve() alone and does its own caching, or sets the
 * rest and gets the resolver's caching, mirrors and stale fallback. In the
 * operations, via is the query's source or a mirror of it. They may block.
 */
struct source_kind {
	struct resolution *(*resolve)(const struct job *job,
				      const struct request *request,
				      GError **error);

	/* Sets query->pinned and ->immutable. May rewrite query->request. */
	bool (*parse_version)(struct query *query, GError **error);
	/*
	 * Lists the chart's versions and calls index_refresh_store(). If
	 * *cached, which may be NULL, is still valid, steals that instead.
	 */
	struct index_entries *(*list)(const struct query *query,
				      const struct source *via,
				      struct index_entries **cached,
				      GError **error);
	/*
	 * Sets download's archive and from, and its record's file_name and
	 * digest. May leave archive NULL if it is that of known, the cached
	 * record. Sets digest_verified if it has checked the digest itself.
	 */
	bool (*download)(struct download *download, const struct query *query,
			 const struct source *via,
			 const struct index_entry *entry,
			 const struct record *known, GError **error);
	const char *list_name; /* what list() fetches, for the log */
	bool url_per_chart;    /* each chart has its own URL and list */
	bool pins_are_tags;    /* a pinned version is fetched without list() */
	bool advertises_manifest; /* the advertised digest is a manifest's */
};

extern const struct source_kind source_http, source_oci, source_git;

struct source {
	const struct source_kind *kind;
	char *url;     /* as url_identity() spells it; may hold a secret */
	char *shown;   /* safe to show and to store */
	char *address; /* url, plus the chart's name if url_per_chart */
	const struct source_config *settings;
	const struct source_config *signers; /* see config_signers() */
	struct credential *credential;
	bool is_private;       /* requests to it carry a secret */
	struct digest_hex key; /* of url and the credential */
};

/* The kind that url's scheme names. Sets CHARTFS_ERROR_INVALID. */
const struct source_kind *source_kind_find(const char *url, GError **error);

/*
 * Applies the allow list and finds the credential for the chart called name in
 * repository. Uses only the login and remote of request, which may be NULL.
 */
struct source *source_open(const struct job *job, const char *repository,
			   const char *name, const struct request *request,
			   GError **error);
void source_free(struct source *source);

/* Sets key and is_private, for a credential that has this scope. */
void source_set_key(struct source *source, const struct cache *cache,
		    const char *scope);

/* Downloads "oci://host/path/chart:tag", which an index.yaml may point to. */
bool source_oci_pull_url(struct download *download, const struct job *job,
			 const char *url, const struct credential *credential,
			 const struct record *known, GError **error);

typedef struct source source_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(source_t, source_free)
