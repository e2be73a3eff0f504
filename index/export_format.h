/*
 * An export: part of a cache as one file. It is a tar archive of
 *
 *	chartfs-export.json		the format's number, records and mirrors
 *	blobs/DIGEST			each chart's archive
 *	git/NUMBER/...			each mirror's packs, HEAD and refs
 *
 * in that order, followed by a line with the SHA-256 of all that.
 */
#pragma once

#include "index/chart_db.h"
#include "index/mirror_dir.h"

#define BUNDLE_FORMAT 1
#define BUNDLE_CONTENTS_NAME "chartfs-export.json"
#define BUNDLE_SEAL_PREFIX "chartfs-export sha256:"
#define BUNDLE_SEAL_SIZE (sizeof(BUNDLE_SEAL_PREFIX) - 1 + 64 + 1)

/* What an export holds. */
struct bundle {
	GPtrArray *entries; /* struct catalog_entry * */
	GPtrArray *mirrors; /* struct mirror_dir *; only url and scope travel */
	char *salt;	    /* the cache's, if anything is private; else NULL */
};

/* An empty one, which owns what is added to it. */
struct bundle *bundle_new(void);
void bundle_free(struct bundle *bundle);

/* The text of BUNDLE_CONTENTS_NAME, and back. */
GBytes *bundle_format(const struct bundle *bundle, GError **error);
struct bundle *bundle_parse(GBytes *text, GError **error);

/* Whether a file of a bare repository is one that an export carries. */
bool bundle_carries(const char *path);

typedef struct bundle bundle_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(bundle_t, bundle_free)
