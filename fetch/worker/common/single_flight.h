/* The single-flight lock. It spans processes and dies with its holder. */
#pragma once

#include "fetch/worker/common/job.h"

#include <glib.h>

struct single_flight;

/*
 * Blocks until the caller is the only one working on key, or fails with
 * CHARTFS_ERROR_TIMEOUT at the job's deadline. Look in the cache again
 * afterwards: the previous holder has probably done the work. If that holder
 * called single_flight_fail() meanwhile, fails with its error instead.
 *
 * The key may hold secrets. Where the cache cannot be written, nobody could
 * share in the work, and nobody waits.
 */
struct single_flight *single_flight_begin(const struct job *job,
					  const char *key, GError **error);

/*
 * Has single_flight_end() pass error to those who are waiting then, and to
 * nobody later. A timeout is not passed on, as they have deadlines of their
 * own.
 */
void single_flight_fail(struct single_flight *flight, const GError *error);
void single_flight_end(struct single_flight *flight);

typedef struct single_flight single_flight_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(single_flight_t, single_flight_end)
