#include "fetch/worker/common/reminder.h"

#include "base/log.h"
#include "base/timing.h"
#include "fetch/protocol/advice.h"
#include "fetch/worker/common/ttl_table.h"

void reminder_log(const struct job *job, const char *subject,
		  const char *problem, const char *fix)
{
	g_autofree char *key = g_strjoin("\n", "reminder", subject, fix, NULL);

	if (ttl_table_add(job->ttl_table, key, "", REMINDER_INTERVAL))
		log_warning("%s. To fix: %s. This is logged once an hour",
			    problem, fix);
	else
		log_debug("%s", problem);
}

void reminder_log_failure(const struct job *job, const char *url,
			  const char *action, const GError *error)
{
	g_autofree char *source = advice_source(url);
	g_autofree char *problem =
		g_strconcat(action, ": ", error->message, NULL);
	g_autofree char *fix = advice_fix(url, error);

	reminder_log(job, source, problem, fix);
}
