#include "fetch/worker/common/missing.h"

#include "base/config.h"
#include "base/error.h"
#include "base/metrics.h"
#include "base/timing.h"
#include "base/url.h"
#include "index/health_records.h"

static int64_t lifetime(const struct job *job)
{
	return MIN(MISSING_VERSION_LIFETIME, job->config->index_ttl);
}

bool missing_check(const struct job *job, const struct digest *key,
		   GError **error)
{
	g_autoptr(health_record_t) record =
		health_records_load(job->cache, key);

	if (!record || !cache_is_fresh(record->since, lifetime(job)))
		return true;
	metrics_add(METRIC_REMEMBERED_MISSES, 1);
	error_set(error, CHARTFS_ERROR_NOT_FOUND, "%s", record->reason);
	error_set_step(error, record->step, NULL);
	return false;
}

void missing_remember(const struct job *job, const struct digest *key,
		      const char *url, const GError *error)
{
	if (!error_is(error, CHARTFS_ERROR_NOT_FOUND) || lifetime(job) == 0)
		return;

	int64_t now = g_get_real_time();
	g_autofree char *shown = url_redact(url);
	const struct health_record record = {
		.origin = shown,
		.reason = error->message,
		.state = HEALTH_MISSING,
		.scope = HEALTH_OF_URL,
		.step = error_step(error),
		.failures = 1,
		.since = now,
		.until = now + lifetime(job),
		.expires = now + lifetime(job),
	};

	/* Listing deletes the expired records, so that they do not pile up. */
	g_ptr_array_unref(health_records_list(job->cache));
	health_records_save(job->cache, key, &record);
}
