/* Reports a configured mirror that failed, before the next URL is tried. */
#pragma once

#include "fetch/worker/common/job.h"

struct failed_mirror {
	char *url;
	GError *error;
};

/* A list of struct failed_mirror *, for a job's failed_mirrors. */
GPtrArray *mirrors_list_new(void);

/* Adds the failure to the job's list if it has one, and else warns of it. */
void mirrors_pass_over(const struct job *job, const char *url,
		       const GError *error);
