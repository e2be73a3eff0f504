#include "index/standin_counters.h"

#include "base/log.h"
#include "index/json_file.h"

/* The number is the version of the format. Another version is another file. */
#define FILE_NAME "stand-in-counters.1.json"

const enum metric standin_metrics[] = {
	METRIC_HITS,	     METRIC_MISSES,	     METRIC_FALLBACKS,
	METRIC_STALE_SERVES, METRIC_ORIGIN_REQUESTS, METRIC_REFUSALS,
	METRIC_COUNT,
};

static uint64_t amount_to_add(enum metric metric, bool fell_back)
{
	if (metric == METRIC_FALLBACKS)
		return fell_back;
	if (fell_back && metric != METRIC_ORIGIN_REQUESTS)
		return 0;
	return metrics_get(metric);
}

/* A damaged file starts again, as Prometheus lets a counter do. */
static void add(json_t *object, const void *fell_back)
{
	for (const enum metric *next = standin_metrics; *next != METRIC_COUNT;
	     next++) {
		const char *name = metrics_name(*next);

		json_count_set(
			object, name,
			json_count(object, name) +
				amount_to_add(*next, *(const bool *)fell_back));
	}
}

void standin_counters_add(const char *cache, bool fell_back)
{
	g_autofree char *path = g_build_filename(cache, FILE_NAME, NULL);
	g_autoptr(GError) error = NULL;

	if (!json_file_update(path, add, &fell_back, &error))
		log_debug("this command is not counted: %s", error->message);
}

bool standin_counters_read(const char *cache, struct standin_counters *out,
			   GError **error)
{
	g_autofree char *path = g_build_filename(cache, FILE_NAME, NULL);
	json_auto_t *object = json_file_read(path, error);

	*out = (struct standin_counters){ 0 };
	for (const enum metric *next = standin_metrics; *next != METRIC_COUNT;
	     next++)
		out->values[*next] = json_count(object, metrics_name(*next));
	return object != NULL;
}
