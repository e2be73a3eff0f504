/* Provides a repository's whole index.yaml, which Helm keeps a copy of. */
#pragma once

#include "base/request.h"
#include "fetch/worker/common/job.h"

/*
 * Writes the index of the request's repository to fd, and returns the names of
 * its charts. The request's name and version are not used. The cached index
 * serves within index-ttl, and when the origin fails. In that case *stale_since
 * is when the origin last confirmed it, and otherwise 0. Blocks.
 *
 * In an outage, an index whose text was not kept is rebuilt from what was: each
 * version's name, number, URL and digest.
 */
char **index_text_write(const struct job *job, const struct request *request,
			int fd, int64_t *stale_since, GError **error);
