/* Unpacks and packs chart archives in memory, as Helm does. */
#pragma once

#include "base/limits.h"

#include <glib.h>
#include <stdbool.h>

struct chart_contents {
	char *name;    /* from Chart.yaml */
	char *version; /* from Chart.yaml; "" if it has none */
	GTree *files;  /* path inside the chart (char *) to GBytes, by strcmp */
	GPtrArray *order; /* the keys of files, as they come in the archive */
};

/*
 * Yields exactly the files that "helm pull --untar" writes, and fails with
 * CHARTFS_ERROR_CORRUPT or _TOO_LARGE wherever Helm does.
 */
struct chart_contents *chart_archive_unpack(GBytes *archive,
					    const struct limits *limits,
					    GError **error);

typedef bool chart_file_sink(void *data, const char *path, GBytes *content,
			     GError **error);

/*
 * The same, but gives each file to sink instead of keeping it: only Chart.yaml
 * has its content in the result. A path may come twice, and the last counts.
 */
struct chart_contents *chart_archive_stream(GBytes *archive,
					    const struct limits *limits,
					    chart_file_sink *sink, void *data,
					    GError **error);
void chart_contents_free(struct chart_contents *contents);

/* An empty tree of files, which keeps them in the order that Helm packs in. */
GTree *chart_archive_files_new(void);

/* A reproducible .tgz of files (as above) under the top directory name. */
GBytes *chart_archive_pack(const char *name, GTree *files, GError **error);

/* The same, with the files in the order of paths, which holds their keys. */
GBytes *chart_archive_pack_in_order(const char *name, GTree *files,
				    const GPtrArray *paths, GError **error);

typedef struct chart_contents chart_contents_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(chart_contents_t, chart_contents_free)
