/*
 * How the catalog spells a chart or a revision as a path:
 *
 *	helm/HOST/PATH.../NAME@VERSION[.tgz]
 *	oci/HOST/PATH.../NAME@VERSION[.tgz]
 *	git/HOST/PATH.../REPOSITORY@REVISION
 */
#pragma once

#include <glib.h>
#include <stdbool.h>

enum catalog_kind {
	CATALOG_DIRECTORY, /* on the way to one of the others */
	CATALOG_CHART,
	CATALOG_ARCHIVE,
	CATALOG_REVISION,
};

/* Strings are NULL where the kind has no use for them. */
struct catalog_path {
	enum catalog_kind kind;
	char *repository; /* a URL, without "git+" */
	char *name;	  /* of a chart */
	char *version;	  /* or revision; NULL for a chart's latest */
};

/* The name of the directory at the top with this position, or NULL. */
const char *catalog_path_top(size_t position);

/*
 * Reads a relative path that ends at a chart or revision, or before one.
 * Returns NULL if the catalog can have nothing there.
 */
struct catalog_path *catalog_path_parse(const char *text);
void catalog_path_free(struct catalog_path *path);

/* The inverse, for all kinds but a directory. NULL if there is no spelling. */
char *catalog_path_format(const struct catalog_path *path);

typedef struct catalog_path catalog_path_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(catalog_path_t, catalog_path_free)
