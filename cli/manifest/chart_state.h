/* Works out whether each chart or remote base can be had, and why not. */
#pragma once

#include "cli/common/options.h"
#include "cli/manifest/operands.h"
#include "cli/manifest/remote_bases.h"
#include "fetch/client/batch.h"

enum chart_status {
	CHART_REFUSED, /* nothing is served, and the reason says why */
	CHART_REAL,    /* the work tree has it */
	CHART_PACKAGED,
	CHART_CACHED,
	CHART_STALE,
	CHART_FETCHED,
	CHART_SHARED,
	CHART_NOT_CACHED, /* and no request was allowed */
	CHART_FAILED,
	CHART_SKIPPED, /* it cannot be known, or is nothing that we cache */
};

struct chart_state {
	const struct scanned_dir *dir;
	const struct chart_decl *decl; /* NULL if a manifest is refused whole */
	const struct fetched_base *base; /* NULL for a chart */
	/*
	 * The manifest: an absolute path, or a URL if it is in a remote base.
	 * NULL for the command line.
	 */
	char *file;
	enum chart_status status;
	const struct chart *chart; /* NULL if none was fetched */
	char *path;		   /* absolute, where a mount serves it */
	char *reason;		   /* why it is not; or NULL */
	char *fix; /* if the source cannot be reached; else NULL */
	bool is_fault;
	GPtrArray *health; /* its origin's struct health_record *, borrowed */
};

struct chart_states {
	struct engine *engine;
	struct scan *scan;
	struct remote_bases *bases; /* NULL if no references are allowed */
	struct batch *batch;
	GPtrArray *list;   /* struct chart_state *, in the manifests' order */
	GPtrArray *health; /* struct health_record *, of every origin */
};

struct chart_state_options {
	/* If NULL, operands are paths, searched for what a mount reads. */
	const struct reference_flags *references;
	bool offline;
	bool keeps_deadline;	/* as a build does, even while bytes arrive */
	bool keeps_files;	/* open and cached, until chart_states_free() */
	bool replaces_archives; /* so a lock is not held against the old ones */
	/* Whether to fetch a chart; NULL skips those that a mount would. */
	bool (*wanted)(const struct scanned_dir *dir,
		       const struct chart_decl *decl);
};

/* Scans and fetches, with progress if standard error is a terminal. */
struct chart_states *chart_states_new(const struct options *options,
				      char *const *operands,
				      const struct chart_state_options *how,
				      GError **error);
void chart_states_free(struct chart_states *states);

/* A fixed lower-case word. */
const char *chart_status_name(enum chart_status status);

typedef struct chart_states chart_states_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(chart_states_t, chart_states_free)
