/* Making one directory hold the charts that one manifest wants there. */
#pragma once

#include "fetch/chart.h"

/* A chart and its place, which is one or two names below the directory. */
struct wanted {
	const struct chart *chart;
	const struct chart_entry *entry; /* its archive, or its root */
	const char *path;
	bool is_real; /* something is there, other than a mount's projection */
};

/*
 * Writes each struct wanted of charts, unless something that vendor did not
 * write is in its place, and deletes what vendor wrote for owner that is wanted
 * no more. Both directories are absolute. Prints a line for each change.
 */
bool vendoring_apply(const char *directory, const char *owner,
		     const GArray *charts, bool quiet, GError **error);
