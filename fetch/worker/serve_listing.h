/* What is cached, as far as the worker's credentials may see it. */
#pragma once

#include "fetch/worker/common/job.h"

#include <glib.h>

/*
 * The reply: charts, as (source URL, name, version, archive's file name).
 * A source URL is spelled as url_identity() does, and
 * lacks the chart's name, also for OCI. Charts are sorted by source and name.
 */
#define LISTING_TYPE "(a(ssss))"

/*
 * Answers CALL_LISTING, whose arguments are the empty tuple. Makes no request
 * and counts nothing as used.
 */
GVariant *serve_listing(const struct job *job, GVariant *arguments, int *fd,
			GError **error);
