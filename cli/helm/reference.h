/* A chart as helm's command line names it: REPO/NAME, --repo, or oci://. */
#pragma once

#include "cli/helm/args.h"
#include "fetch/client/engine.h"

#include "fetch/protocol/plan.h"
#include <stdio.h>

struct reference {
	struct request *request;
	char *repository_name; /* the REPO of REPO/NAME, or NULL */
	char *wanted;	       /* the version or range that helm looks for */

	/* Set by reference_fetch(). */
	struct chart *chart;
	bool for_project;
};

/* place is a path in the work tree that the chart is for. */
struct reference *reference_read(struct engine *engine,
				 const struct helm_args *args, const char *text,
				 const char *place, GError **error);
void reference_free(struct reference *reference);

/* Fetches the chart that helm would. */
bool reference_fetch(struct reference *self, struct engine *engine,
		     const struct helm_args *args, GError **error);

/* If the fetch of request has set *error to fail closed, adds chart and fix. */
void helm_word_refusal(const struct request *request, GError **error);

/* Prints what helm prints when it has downloaded that chart. */
void reference_announce(const struct reference *self);

/* Prints what helm prints after a pull from an OCI registry. */
void helm_announce_pull(const struct request *request,
			const struct chart *chart);

/* Where helm's registry client prints. */
FILE *helm_registry_output(void);

/* Sets the request's project, and the remote of the work tree around path. */
void helm_set_requester(struct request *request, const char *path);

/* The path of the lock for a chart that is to go to place, or NULL. */
char *helm_find_lock(const char *place);

/* Holds request to that lock, if there is one. */
void helm_set_lock(struct request *request, const char *place);

/* The same for the dependencies of a chart that has no lock of its own. */
void helm_lock_plan(const struct plan *plan, const char *place);

typedef struct reference reference_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(reference_t, reference_free)
