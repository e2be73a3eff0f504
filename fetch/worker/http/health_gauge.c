#include "fetch/worker/http/health_gauge.h"

#include "base/guard.h"
#include "base/metrics.h"
#include "base/timing.h"
#include "index/health_records.h"

#include <stdatomic.h>

static unsigned count_origins(const struct cache *cache)
{
	g_autoptr(GPtrArray) records = health_records_list(cache);
	g_autoptr(GHashTable) origins =
		g_hash_table_new(g_str_hash, g_str_equal);

	for (unsigned i = 0; i < records->len; i++) {
		const struct health_record *record = records->pdata[i];

		if (record->state != HEALTH_MISSING)
			g_hash_table_add(origins, record->origin);
	}
	return g_hash_table_size(origins);
}

void health_gauge_update(const struct cache *cache, bool has_changed)
{
	static GMutex counting; /* so that an older count is not set last */
	static _Atomic int64_t due;
	int64_t now = g_get_monotonic_time();

	if (!has_changed && now < due)
		return;
	due = now + HEALTH_GAUGE_INTERVAL;

	guard(&counting);
	metrics_set(METRIC_UNHEALTHY_ORIGINS, count_origins(cache));
}
