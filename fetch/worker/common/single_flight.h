/*
 * The single-flight lock lets one thread, of any process, do a fetch while the
 * others wait for its result. It is released if its holder dies.
 */
#pragma once

#include "fetch/worker/common/job.h"

#include <glib.h>

struct single_flight;

/*
 * Blocks until the caller is the only one working on key, or fails with
 * CHARTFS_ERROR_TIMEOUT at the job's deadline. Look in the cache again
 * afterwards: the previous holder has probably done the work. If that holder
 * called single_flight_fail(), fails with its error instead. It also fails as
 * job_admit() does.
 *
 * The key may hold secrets. If the cache cannot be written, no result could be
 * shared, so this returns at once.
 */
struct single_flight *single_flight_begin(const struct job *job,
					  const char *key, GError **error);

/*
 * Makes single_flight_end() pass error to the current waiters. A timeout is not
 * passed on, since they have deadlines of their own.
 */
void single_flight_fail(struct single_flight *lock, const GError *error);
void single_flight_end(struct single_flight *lock);

/*
 * Writes in every lock that this thread holds how long its origin has been
 * silent; 0 once that is over. single_flight_begin() then fails at once, with
 * CHARTFS_ERROR_UNAVAILABLE, for a job that would wait no longer than that.
 */
void single_flight_report_silence(int64_t silence);

typedef struct single_flight single_flight_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(single_flight_t, single_flight_end)
