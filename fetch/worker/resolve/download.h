/* Getting the archive of one offer, over HTTP or from a registry. */
#pragma once

#include "fetch/worker/resolve/query.h"
#include "index/repo_index.h"

struct download {
	struct record *record; /* describes the archive; not yet catalogued */
	GBytes *archive;       /* NULL if it is the one that was known */
	char *from;	       /* a URL that is safe to show */
};

/*
 * Fetches an offer of via, which is the lookup's source or a mirror of it. A
 * registry is asked first whether it still has known, which may be NULL. The
 * archive is checked against the index's digest as the source's settings say,
 * and is known to unpack. Blocks.
 */
struct download *download_entry(const struct query *query,
				const struct source *via,
				const struct index_entry *entry,
				const struct record *known, GError **error);

/*
 * The shared registry's copy of a version, or NULL. It must have the digest
 * that the index gives, unless that is "". Blocks, briefly.
 */
struct download *download_shared(const struct query *query, const char *version,
				 const char *digest);
void download_free(struct download *download);

typedef struct download download_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(download_t, download_free)
