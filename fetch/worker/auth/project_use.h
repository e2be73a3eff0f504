/*
 * Records what a job has met of credentials that are limited to Argo CD
 * projects, so that its answer can say so.
 */
#pragma once

#include "fetch/worker/common/job.h"

/* Starts zeroed. */
struct project_use {
	bool used;	 /* such a credential was given to the job */
	char *withheld;	 /* why one was not, or NULL */
	const char *fix; /* what to do about that */
};

void project_use_clear(struct project_use *use);

/* These two do nothing if the job keeps no record. */
void project_use_grant(const struct job *job);

/* rule says whose the credential is. project is the request's, or NULL. */
void project_use_withhold(const struct job *job, const char *rule,
			  const char *project);

/* Adds to error, which may be NULL, why a credential was withheld. */
void project_use_explain(const struct project_use *use, GError *error);
