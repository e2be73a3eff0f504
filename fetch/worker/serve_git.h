/* The repository cache's service to the catalog and to git-remote-chartfs. */
#pragma once

#include "fetch/worker/common/job.h"

#include <glib.h>

/* The worker's side: answers CALL_GIT. Blocks until the deadline at most. */
GVariant *serve_git(const struct job *job, GVariant *arguments, int *fd,
		    GError **error);
