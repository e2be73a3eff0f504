/* Making one directory hold the charts that one manifest wants there. */
#pragma once

#include "fetch/protocol/chart.h"

/* A chart and its place, which is one or two names below the directory. */
struct wanted {
	const struct chart *chart;	 /* NULL to keep whatever is there */
	const struct chart_entry *entry; /* its archive, or its root */
	const char *path;
	bool is_real; /* something is there, other than a mount's projection */
};

/* On whose behalf. A manifest is named by an absolute path. */
struct owners {
	const char *current;
	GHashTable *all; /* the set of those that this run attends to */
};

/*
 * Writes each struct wanted of charts, unless something that vendor did not
 * write is in its place, and deletes what vendor wrote for the current owner
 * that is wanted no more. directory is absolute. Prints a line for each change.
 */
bool vendor_sync(const char *directory, const struct owners *owners,
		 const GArray *charts, bool quiet, GError **error);
