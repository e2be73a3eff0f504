/* What becomes of each chart that some manifests declare, and why. */
#pragma once

#include "cli/common/options.h"
#include "fetch/client/batch.h"

enum standing {
	STANDING_REFUSED, /* nothing is served, and the reason says why */
	STANDING_REAL,	  /* the work tree has it */
	STANDING_PACKAGED,
	STANDING_CACHED,
	STANDING_STALE,
	STANDING_FETCHED,
	STANDING_SHARED,
	STANDING_NOT_CACHED, /* and no request was allowed */
	STANDING_FAILED,
};

struct verdict {
	const struct site *site;
	const struct claim *claim; /* NULL if a manifest is refused whole */
	enum standing standing;
	const struct chart *chart; /* NULL if there is none to hand */
	char *path;		   /* absolute, where it is served; or NULL */
	char *reason;		   /* why it is not; or NULL */
	bool is_fault;
};

struct verdicts {
	struct engine *engine;
	struct survey *survey;
	struct batch *batch;
	GPtrArray *list; /* struct verdict *, in the manifests' order */
};

struct verdict_options {
	bool offline;
	bool keeps_files; /* open, and in the cache, until verdicts_free() */
	/* Whether to fetch a claim; NULL for those that a mount would. */
	bool (*wanted)(const struct site *site, const struct claim *claim);
};

/* Surveys paths and fetches, with progress if standard error is a terminal. */
struct verdicts *verdicts_new(const struct options *options, char *const *paths,
			      const struct verdict_options *how,
			      GError **error);
void verdicts_free(struct verdicts *verdicts);

/* Logs each fault once. Returns whether there was none. */
bool verdicts_log_faults(const struct verdicts *verdicts);

/* A fixed lower-case word. */
const char *standing_name(enum standing standing);

typedef struct verdicts verdicts_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(verdicts_t, verdicts_free)
