#include "cli/common/health_report.h"

#include "base/json.h"
#include "cli/common/table.h"

#include <stdio.h>

GPtrArray *health_report_load(const char *cache_directory)
{
	g_autoptr(cache_t) cache = cache_has_area(cache_directory, AREA_HEALTH)
					   ? cache_open(cache_directory, NULL)
					   : NULL;

	return cache ? health_records_list(cache) : g_ptr_array_new();
}

static int64_t age_of(const struct health_record *record)
{
	return MAX(g_get_real_time() - record->since, 0);
}

/* Rounded up to a second, so that only a pause that is over shows as 0. */
static int64_t pause_left(const struct health_record *record)
{
	int64_t left = MAX(record->until - g_get_real_time(), 0);

	return (left + G_TIME_SPAN_SECOND - 1) / G_TIME_SPAN_SECOND *
	       G_TIME_SPAN_SECOND;
}

static char *reason_of(const struct health_record *record)
{
	return g_strconcat(record->reason,
			   record->proxied ? ", through a proxy" : "", NULL);
}

void health_report_print(const GPtrArray *records)
{
	g_autoptr(table_t) table = table_new("ORIGIN", "STATE", "SCOPE", ">FOR",
					     ">RETRY-IN", "REASON", NULL);

	for (unsigned i = 0; i < records->len; i++) {
		const struct health_record *record = records->pdata[i];
		g_autofree char *age = table_duration(age_of(record));
		g_autofree char *left = table_duration(pause_left(record));
		g_autofree char *reason = reason_of(record);

		table_add(table, record->origin,
			  health_state_name(record->state),
			  health_scope_name(record->scope), age, left, reason);
	}
	if (records->len > 0)
		putchar('\n');
	table_print(table);
}

char *health_report_describe(const struct health_record *record)
{
	g_autofree char *age = table_duration(age_of(record));
	g_autofree char *left = table_duration(pause_left(record));
	g_autofree char *reason = reason_of(record);

	return g_strdup_printf("%s for %s (%s); asked again in %s",
			       health_state_name(record->state), age, reason,
			       left);
}

static json_t *describe_in_json(const struct health_record *record)
{
	return json_pack("{so ss ss sb so sI sI sI}", "origin",
			 json_from_text(record->origin), "state",
			 health_state_name(record->state), "scope",
			 health_scope_name(record->scope), "proxied",
			 record->proxied, "reason",
			 json_from_text(record->reason), "failures",
			 (json_int_t)record->failures, "age_seconds",
			 (json_int_t)(age_of(record) / G_TIME_SPAN_SECOND),
			 "retry_in_seconds",
			 (json_int_t)(pause_left(record) / G_TIME_SPAN_SECOND));
}

json_t *health_report_json(const GPtrArray *records)
{
	json_t *array = json_array();

	for (unsigned i = 0; i < records->len; i++)
		json_array_append_new(array,
				      describe_in_json(records->pdata[i]));
	return array;
}
