/* The files at one path of the catalog. Immutable and reference-counted. */
#pragma once

#include "fetch/protocol/chart.h"

#include <sys/stat.h>

struct shelf_item {
	char *path; /* from the shelf's top, which is "" */
	mode_t mode;
	uint64_t size;
	GPtrArray *children; /* struct shelf_item *; NULL unless a directory */

	uint64_t offset; /* in the chart's descriptor */
	char *object;	 /* git's name for the content */
	unsigned line_ends;
	char *target; /* of a link */
};

struct shelf {
	char *identity; /* a digest or commit; "" for a mere prefix of refs */
	time_t time;
	struct chart *chart; /* NULL for a revision */
	int lease;	     /* on a revision's mirror; else -1 */
	GHashTable *items;   /* by path */
};

struct shelf *shelf_new_chart(struct chart *chart, bool packed);

/* Reads the reply to a GIT_CALL_TREE, and takes lease. NULL if malformed. */
struct shelf *shelf_new_revision(GVariant *reply, int lease);

struct shelf *shelf_ref(struct shelf *shelf);
void shelf_unref(struct shelf *shelf);

/* NULL if there is no such file. */
const struct shelf_item *shelf_find(const struct shelf *shelf,
				    const char *path);

typedef struct shelf shelf_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(shelf_t, shelf_unref)
