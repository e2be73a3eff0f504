/* Charts kept in git, named in helm-git's syntax. */
#pragma once

#include "base/request.h"
#include "fetch/worker/common/job.h"

#include <glib.h>

struct git_chart {
	GBytes *archive;
	char *selected; /* the version */
	char *file_name;
	bool cached; /* no request was made */
	bool stale;  /* the origin failed, and the mirror answered */
};

/*
 * Brings the repository's mirror up to date if need be, under single flight
 * and with its own credentials, and packages the chart. Blocks.
 */
bool git_chart_get(const struct job *job, const struct request *request,
		   struct git_chart *out, GError **error);
void git_chart_clear(struct git_chart *chart);
