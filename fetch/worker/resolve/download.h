/* Downloads the archive of one chart version, and checks it. */
#pragma once

#include "base/json.h"
#include "fetch/worker/resolve/query.h"
#include "index/repo_index.h"

struct download {
	struct record *record; /* not yet in the chart database */
	GBytes *archive;       /* NULL if the cached archive is current */
	char *from;	       /* a URL that is safe to show */
	int64_t started;       /* by g_get_monotonic_time() */

	/* The source adds to signatures what the keys of signers will check. */
	const struct source_config *signers;
	json_t *signatures; /* see signature/signatures.h */
	json_t *verdicts;   /* see index/signature_store.h */
};

/*
 * Fetches an index entry from via, the query's source or a mirror of it. known
 * is the cached record of that version, or NULL. Checks that the archive
 * unpacks, and applies the source's "digest" setting and its keys. Blocks.
 */
struct download *download_entry(const struct query *query,
				const struct source *via,
				const struct index_entry *entry,
				const struct record *known, GError **error);

/*
 * The shared registry's copy of a version, or NULL. It must have the digest
 * that the index gives, unless that is "". Sets an error only if a lock refuses
 * the copy, and the origin is not to be asked instead. Blocks, briefly.
 */
struct download *download_shared(const struct query *query, const char *version,
				 const char *digest, GError **error);
void download_free(struct download *download);

/*
 * Records that the download took a second credential, for url. The cached chart
 * is then served only to requests that have the same one.
 */
void download_require_credential(struct download *download, const char *url,
				 const struct credential *credential);

typedef struct download download_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(download_t, download_free)
