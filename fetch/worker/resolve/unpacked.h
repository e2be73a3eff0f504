/*
 * Unpacks a chart into one nameless file, once for all the jobs that want it.
 * A few are unpacked at a time, file by file, so memory holds little more than
 * their archives. Safe from any thread.
 *
 * Charts are found by digest, so this grants nothing: the resolver must first
 * have decided that the job may have that digest.
 */
#pragma once

#include "fetch/worker/common/job.h"

#include <glib.h>

/* Read-only, and valid for as long as job->unpacked is. */
struct unpacked {
	char *name;    /* from Chart.yaml */
	char *version; /* from Chart.yaml */
	int fd;	       /* the archive, and then the files; use pread() */
	uint64_t archive_size;
	GVariant *files; /* FILES_TYPE in calls.h */
};

/* A value for job->unpacked. Freeing it lets go of the job's charts. */
GPtrArray *unpacked_list_new(void);

/* Fails as chart_archive_unpack() does. */
const struct unpacked *unpacked_from_archive(const struct job *job,
					     GBytes *archive, GError **error);

/* Reads the archive only if it has to, and may then fail as blobs_get() does.
 */
const struct unpacked *unpacked_from_cache(const struct job *job,
					   const struct digest *digest,
					   GError **error);

/* Closes the charts that are no longer wanted. Returns whether any is left. */
bool unpacked_sweep(void);
