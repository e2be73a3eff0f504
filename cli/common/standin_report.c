#include "cli/common/standin_report.h"

#include "base/log.h"
#include "cli/common/render_report.h"
#include "cli/common/table.h"
#include "index/standin_counters.h"

#include <inttypes.h>
#include <stdio.h>

static const char *const help_texts[METRIC_COUNT] = {
	[METRIC_HITS] = "Charts that the stand-in served from the cache.",
	[METRIC_MISSES] = "Charts that the stand-in had to download.",
	[METRIC_FALLBACKS] =
		"Commands that the stand-in understood, but left to helm.",
	[METRIC_STALE_SERVES] =
		"Hits that came from old data because the origin failed.",
	[METRIC_ORIGIN_REQUESTS] =
		"Requests that the stand-in sent to origins.",
	[METRIC_REFUSALS] =
		"Commands that the stand-in failed, to keep helm from pulling a chart.",
};

static bool load(const char *cache, struct standin_counters *counters)
{
	g_autoptr(GError) error = NULL;

	if (standin_counters_read(cache, counters, &error))
		return true;
	log_warning("the stand-in's counters are unknown: %s", error->message);
	return false;
}

/* Is negative before the first chart. */
static double hit_rate_of(const struct standin_counters *counters)
{
	double hits = (double)counters->values[METRIC_HITS];
	double total = hits + (double)counters->values[METRIC_MISSES];

	return total > 0 ? hits / total : -1;
}

static char *count_of(const struct standin_counters *counters,
		      enum metric metric)
{
	return g_strdup_printf("%" PRIu64, counters->values[metric]);
}

void standin_report_print(const char *cache)
{
	struct standin_counters counters;
	if (!load(cache, &counters))
		return;

	double hit_rate = hit_rate_of(&counters);
	if (hit_rate < 0 && counters.values[METRIC_FALLBACKS] == 0)
		return;

	g_autoptr(table_t) table = table_new("STAND-IN", ">HITS", ">MISSES",
					     ">HIT-RATE", ">FALLBACKS", NULL);
	g_autofree char *hits = count_of(&counters, METRIC_HITS);
	g_autofree char *misses = count_of(&counters, METRIC_MISSES);
	g_autofree char *fallbacks = count_of(&counters, METRIC_FALLBACKS);
	g_autofree char *rate =
		hit_rate < 0 ? NULL : g_strdup_printf("%.0f%%", 100 * hit_rate);

	table_add(table, "chartfs-helm", hits, misses, rate, fallbacks);
	putchar('\n');
	table_print(table);
}

json_t *standin_report_json(const char *cache)
{
	struct standin_counters counters;
	if (!load(cache, &counters))
		return json_null();

	json_t *values = json_object();
	for (const enum metric *next = standin_metrics; *next != METRIC_COUNT;
	     next++)
		json_object_set_new(
			values, metrics_name(*next),
			json_integer((json_int_t)counters.values[*next]));

	double hit_rate = hit_rate_of(&counters);
	return json_pack("{so so}", "counters", values, "hit_rate",
			 hit_rate < 0 ? json_null() : json_real(hit_rate));
}

bool standin_report_render(const char *cache, GString *out)
{
	struct standin_counters counters;
	if (!load(cache, &counters))
		return false;

	for (const enum metric *next = standin_metrics; *next != METRIC_COUNT;
	     next++) {
		g_autofree char *name =
			g_strconcat("standin_", metrics_name(*next), NULL);

		metrics_render_counter(out, name, help_texts[*next],
				       counters.values[*next]);
	}
	render_report_metrics(cache, out);
	return true;
}
