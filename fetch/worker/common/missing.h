/*
 * Remembers briefly that a source lacks a version. The tool that wanted it asks
 * the origin itself, so asking again for each build would double the requests.
 */
#pragma once

#include "fetch/worker/common/job.h"

#include <glib.h>

/*
 * Fails with the remembered CHARTFS_ERROR_NOT_FOUND, if there is one. The key
 * must cover the source, its credential and what was wanted.
 */
bool missing_check(const struct job *job, const struct digest *key,
		   GError **error);

/* Does nothing unless error is CHARTFS_ERROR_NOT_FOUND. */
void missing_remember(const struct job *job, const struct digest *key,
		      const char *url, const GError *error);
