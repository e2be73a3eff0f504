/*
 * The format of an export, which is part of a cache as one tar archive of
 *
 *	chartfs-export.json	the format's number, records and git mirrors
 *	blobs/DIGEST		each chart's archive, and each index
 *	git/NUMBER/...		each git mirror's packs, HEAD and refs
 *
 * in that order. A trailer line follows, with the SHA-256 of all that.
 *
 * Older readers refuse a file that they do not know. So a git mirror's state is
 * in the JSON, and an index is a blob, which they keep as an unused archive.
 * The list of indexes has a format number of its own. So have a chart's
 * signatures, which are in the JSON too.
 */
#pragma once

#include "base/json.h"
#include "index/chart_db.h"
#include "index/mirror_dir.h"

#define EXPORT_FORMAT 1
#define EXPORT_INDEXES_FORMAT 1
#define EXPORT_CONTENTS_NAME "chartfs-export.json"
#define EXPORT_TRAILER_PREFIX "chartfs-export sha256:"
#define EXPORT_TRAILER_SIZE (sizeof(EXPORT_TRAILER_PREFIX) - 1 + 64 + 1)

/* A cached index. The stand-in needs it for "helm repo add". */
struct export_index {
	struct digest key;
	struct digest digest; /* of its file */
	int64_t checked;
	GBytes *bytes; /* while it is being exported; else NULL */
};

/* What an export holds. */
struct export_contents {
	GPtrArray *entries; /* struct chart_db_entry * */
	json_t *signatures; /* each entry's, packed; or null */
	GArray *indexes;    /* struct export_index */
	GPtrArray *mirrors; /* struct mirror_dir *; url and scope only */
	GPtrArray *states; /* once parsed: for each, its MIRROR_STATE or NULL */
	char *salt;	   /* the cache's, if anything is private; else NULL */
};

/* The result is empty, and owns what is added to it. */
struct export_contents *export_contents_new(void);
void export_contents_free(struct export_contents *contents);

/* The text of EXPORT_CONTENTS_NAME, and back. */
GBytes *export_contents_format(const struct export_contents *contents,
			       GError **error);
struct export_contents *export_contents_parse(GBytes *text, GError **error);

/* Whether a file of a bare repository is one that an export carries. */
bool export_carries(const char *path);

typedef struct export_contents export_contents_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(export_contents_t, export_contents_free)
