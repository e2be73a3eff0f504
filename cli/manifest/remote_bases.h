/* Fetches the remote bases of a scan, and adds their own manifests to it. */
#pragma once

#include "cli/common/scratch.h"
#include "cli/manifest/checkout.h"
#include "fetch/client/scan.h"

/* What became of one remote base. */
struct fetched_base {
	/* The base as reports show it: its path, repository and ref. */
	struct chart_decl decl;
	const struct checkout *checkout; /* NULL for the URL of a file */
	GError *error; /* why its directory is of no use, or NULL */
};

struct remote_bases {
	struct scratch *scratch;
	GHashTable *checkouts; /* by remote, ref and whether with submodules */
	GHashTable *by_base;
};

/* Blocks, fetching several at a time. The result must outlive any use of scan.
 */
struct remote_bases *remote_bases_fetch(struct engine *engine,
					struct scan *scan, GError **error);
void remote_bases_free(struct remote_bases *bases);

/* base must be one of the scan's. */
const struct fetched_base *remote_bases_get(const struct remote_bases *bases,
					    const struct remote_base *base);

/* If tree is a remote base's, the URL of a file in it; else NULL. */
char *remote_bases_url(const struct remote_bases *bases,
		       const struct worktree *tree, const char *file);

typedef struct remote_bases remote_bases_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(remote_bases_t, remote_bases_free)
