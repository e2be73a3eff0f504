/* A chart, read into memory: an archive, or all that is in a directory. */
#pragma once

#include "cli/render/key.h"

struct render_file {
	char *path;	 /* inside the chart */
	GBytes *content; /* NULL for a directory */
};

struct render_chart {
	GBytes *archive;  /* or NULL */
	GPtrArray *files; /* struct render_file *; each after its directory */
	struct render_key key;
};

/*
 * Reads the chart that Helm would for this argument. Fails if it has anything
 * but files and directories, or is too large. Its key has no path or time.
 */
struct render_chart *render_chart_read(const char *argument, GError **error);
void render_chart_free(struct render_chart *chart);

/* Writes a chart's files into an empty directory. */
bool render_chart_write(const struct render_chart *chart, int directory,
			GError **error);

/*
 * Reads a regular file, and does not even open any other kind, since a pipe can
 * be read only once. Sets CHARTFS_ERROR_NOT_FOUND if there is none.
 */
GBytes *render_read_file(const char *path, GError **error);

typedef struct render_chart render_chart_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(render_chart_t, render_chart_free)
