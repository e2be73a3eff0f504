/*
 * A chart in a directory of the work tree, read as Helm's loader reads it. For
 * the worker only. Results are provisional until the snapshot is whole.
 */
#pragma once

#include "fetch/protocol/snapshot.h"
#include "fetch/worker/formats/chart_yaml.h"
#include "fetch/worker/formats/helmignore.h"

/* The files that localchart_open() asks for; NULL-terminated. */
extern const char *const localchart_manifests[];

struct localchart {
	struct snapshot *snapshot;   /* borrowed */
	const struct limits *limits; /* borrowed */
	char *directory;
	struct helmignore *rules;
	struct chartfile *chart;
	struct chartlock *lock; /* NULL if there is none */
	char *lock_file;
};

struct localchart *localchart_open(struct snapshot *snapshot,
				   const char *directory,
				   const struct limits *limits, GError **error);
void localchart_free(struct localchart *local);

/*
 * The files that Helm would package, for chart_pack(), in the order in which
 * it would. Links are followed.
 */
GTree *localchart_files(const struct localchart *local, GError **error);

typedef struct localchart localchart_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(localchart_t, localchart_free)
