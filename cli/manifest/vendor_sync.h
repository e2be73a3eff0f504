/* Updates one directory to hold the charts that a manifest needs there. */
#pragma once

#include "fetch/protocol/chart.h"

/* A chart and its place, which is one or two names below the directory. */
struct vendor_item {
	const struct chart *chart;	 /* NULL to keep whatever is there */
	const struct chart_entry *entry; /* its archive, or its root */
	const char *path;
};

/* The manifests that charts are written for, by their absolute paths. */
struct vendor_owners {
	const char *current;
	GHashTable *all; /* the set of those that this run covers */
};

/*
 * Writes each struct vendor_item of charts, unless something that vendor did
 * not write is in its place, and deletes what vendor wrote for the current
 * owner that is wanted no more. directory is absolute. Prints a line for each
 * change.
 */
bool vendor_sync(const char *directory, const struct vendor_owners *owners,
		 const GArray *charts, bool quiet, GError **error);
