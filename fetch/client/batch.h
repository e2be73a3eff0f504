/* Fetches every chart that a scan has found, several at a time. */
#pragma once

#include "fetch/client/scan.h"

struct batch;

/* The result of one fetch. Exactly one of chart and error is set. */
struct outcome {
	struct chart *chart;
	enum provenance provenance;
	char *lock_entry; /* as in struct fetched */
	GError *error;
};

struct batch_options {
	/* Chooses among declarations with a request; NULL takes all. */
	bool (*wanted)(const struct scanned_dir *dir,
		       const struct chart_decl *decl);
	/* The charts' files will not be read, and are closed as they come. */
	bool describes_only;
	bool lists_tags; /* as in struct request */
	/* Called at the start and as fetches end, on the caller's thread. */
	void (*progress)(unsigned done, unsigned total);
};

/* Blocks until all have ended. Equal requests are made once. */
struct batch *batch_fetch(struct engine *engine, const struct scan *scan,
			  const struct batch_options *options);
void batch_free(struct batch *batch);

/* NULL if decl was not fetched. Equal requests share their outcome. */
const struct outcome *batch_outcome(const struct batch *batch,
				    const struct chart_decl *decl);

/* An array for plan_archives(), to g_free(). Its charts are the batch's. */
struct chart **batch_charts(const struct batch *batch, const struct plan *plan);

typedef struct batch batch_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(batch_t, batch_free)
