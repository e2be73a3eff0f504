/* Packages a chart's files as Helm does: it loads them, and saves the chart. */
#pragma once

#include "base/limits.h"

#include <glib.h>

/*
 * Returns a reproducible archive that Helm loads as it would its own package of
 * files, which come from chart_archive_files_new(). That differs from an
 * archive of the files: at every depth, Chart.yaml is written anew and
 * subcharts are unpacked. Errors name a file as a path below directory.
 *
 * Sets CHARTFS_ERROR_NOT_FOUND if Helm's result is not the same on every run.
 */
GBytes *chart_package(const char *directory, GTree *files,
		      const struct limits *limits, GError **error);
