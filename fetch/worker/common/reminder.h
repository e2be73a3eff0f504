/* Warns of a fault that every fetch meets, without filling the log. */
#pragma once

#include "fetch/worker/common/job.h"

/*
 * Logs "problem. To fix: fix" as a warning, unless this worker has done so for
 * the same subject and fix within REMINDER_INTERVAL. Then it is logged only for
 * debugging. Safe from any thread.
 */
void reminder_log(const struct job *job, const char *subject,
		  const char *problem, const char *fix);

/* reminder_log() for a failure of url's source, which action has got round. */
void reminder_log_failure(const struct job *job, const char *url,
			  const char *action, const GError *error);
