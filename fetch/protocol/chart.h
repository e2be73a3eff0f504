/*
 * A fetched chart: its archive and files, immutable and reference-counted.
 *
 * Its bytes lie in one unlinked file of their own, copied from the cache and
 * verified on the way. Nothing that later happens to the cache, eviction and
 * damage included, can change or shorten what a reader sees.
 */
#pragma once

#include "base/digest.h"

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* An error has these words if a registry holds another kind of artifact. */
#define NOT_A_CHART "not a Helm chart"

/* A file or directory. Names are single, plain path components. */
struct chart_entry {
	char *name;
	GPtrArray *children; /* struct chart_entry *, by strcmp; NULL: a file */
	uint64_t offset;     /* in the chart's fd */
	uint64_t size;
};

struct chart {
	char *name;	/* from Chart.yaml: what --untar calls the directory */
	char *version;	/* from Chart.yaml */
	char *selected; /* the version as the index or registry spells it */
	char *manifest; /* "sha256:..." of its OCI manifest, or "" */
	struct digest digest; /* of the archive */
	int fd;
	GBytes *packed; /* in place of fd, from chart_new_packed() */
	struct chart_entry archive; /* named as Helm would save it */
	struct chart_entry root;    /* the unpacked tree */
};

struct chart *chart_ref(struct chart *chart);
void chart_unref(struct chart *chart);

/*
 * A chart with only an archive, which is not unpacked; root is empty. It lies
 * in memory and takes no descriptor, since any number of plans may hold one.
 */
struct chart *chart_new_packed(const char *name, const char *version,
			       const char *file_name, GBytes *archive,
			       GError **error);

/* NULL if directory has no such child. */
const struct chart_entry *chart_entry_find(const struct chart_entry *directory,
					   const char *name);

/*
 * Writes entry, a file or a whole tree, as the new name in directory, with
 * modes 0644 and 0755 before the umask. Not atomic: write, then rename.
 */
bool chart_write(const struct chart *chart, const struct chart_entry *entry,
		 int directory, const char *name, GError **error);

/* Writes a file's bytes to a descriptor. Returns false with errno set. */
bool chart_copy(const struct chart *chart, const struct chart_entry *entry,
		int to);

/*
 * Tells every process's eviction whether the cached copy is in use. A chart
 * starts out in use, and fetching it again leaves that as it is. Never blocks;
 * safe from any thread.
 */
void chart_set_in_use(struct chart *chart, bool in_use);

/* Keeps only the description, for a process that reads no chart's files. */
void chart_close_files(struct chart *chart);

/* The rest is for the engine, which builds charts and shares them. */

/* A chart without names or files, to be filled in. Takes fd. */
struct chart *chart_new(int fd);

/* False if path is not plain and relative, or clashes with another. */
bool chart_add_file(struct chart *chart, const char *path, uint64_t offset,
		    uint64_t size);

/* Takes lease (see index/blobs.h) in place of any earlier one. */
void chart_set_lease(struct chart *chart, int lease);

/*
 * Returns a reference to the known chart with this key and chart's id. If there
 * is none, chart becomes that one, until it is freed.
 */
struct chart *chart_share(struct chart *chart, const char *key);

/* References, which the array drops, to the known charts with this key. */
GPtrArray *chart_list_known(const char *key);

typedef struct chart chart_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(chart_t, chart_unref)
