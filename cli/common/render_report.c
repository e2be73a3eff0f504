#include "cli/common/render_report.h"

#include "base/log.h"
#include "base/metrics.h"
#include "cli/common/table.h"
#include "index/json_file.h"
#include "index/render_records.h"

#include <inttypes.h>
#include <stdio.h>

static const char *const help_texts[RENDER_EVENT_COUNT] = {
	[RENDER_HIT] = "Renders that were served from the cache.",
	[RENDER_MISS] = "Renders that helm made for the cache.",
	[RENDER_NOT_KEPT] = "Renders that cannot be kept.",
	[RENDER_CHECK] = "Hits that were checked against helm.",
	[RENDER_MISMATCH] = "Checks that found a wrong render.",
};

static json_t *load(const char *cache)
{
	g_autoptr(GError) error = NULL;
	json_t *records = render_records_read(cache, &error);

	if (!records)
		log_warning("the counters of renders are unknown: %s",
			    error->message);
	return records;
}

static uint64_t count_of(const json_t *records, enum render_event event)
{
	return json_count(records, render_event_name(event));
}

static void print_reasons(json_t *records)
{
	g_autoptr(table_t) table =
		table_new("CHART", "LAST", "NOT KEPT BECAUSE", NULL);
	json_t *row;
	size_t i;

	json_array_foreach(json_object_get(records, "reasons"), i, row) {
		g_autofree char *age =
			table_age((int64_t)json_count(row, "time"));

		table_add(table, json_member_text(row, "chart"), age,
			  json_member_text(row, "reason"));
	}
	if (!table_is_empty(table))
		putchar('\n');
	table_print(table);
}

void render_report_print(const char *cache)
{
	json_auto_t *records = load(cache);
	if (json_object_size(records) == 0)
		return;

	g_auto(GStrv) counts = g_new0(char *, RENDER_EVENT_COUNT + 1);
	for (enum render_event event = 0; event < RENDER_EVENT_COUNT; event++)
		counts[event] =
			g_strdup_printf("%" PRIu64, count_of(records, event));

	g_autoptr(table_t) table =
		table_new("RENDERS", ">HITS", ">MISSES", ">NOT-KEPT", ">CHECKS",
			  ">MISMATCHES", NULL);
	table_add(table, "helm template", counts[RENDER_HIT],
		  counts[RENDER_MISS], counts[RENDER_NOT_KEPT],
		  counts[RENDER_CHECK], counts[RENDER_MISMATCH]);
	putchar('\n');
	table_print(table);
	print_reasons(records);
}

json_t *render_report_json(const char *cache)
{
	json_auto_t *records = load(cache);
	json_t *counters = json_object();
	json_t *reasons = json_array();
	json_t *row;
	size_t i;

	for (enum render_event event = 0; event < RENDER_EVENT_COUNT; event++)
		json_count_set(counters, render_event_name(event),
			       count_of(records, event));
	json_array_foreach(json_object_get(records, "reasons"), i, row)
		json_array_append_new(
			reasons,
			json_pack(
				"{so so so}", "chart",
				json_from_text(json_member_text(row, "chart")),
				"reason",
				json_from_text(json_member_text(row, "reason")),
				"time",
				table_json_time(
					(int64_t)json_count(row, "time"))));
	return json_pack("{so so}", "counters", counters, "reasons", reasons);
}

void render_report_metrics(const char *cache, GString *out)
{
	json_auto_t *records = load(cache);

	for (enum render_event event = 0; records && event < RENDER_EVENT_COUNT;
	     event++) {
		g_autofree char *name =
			g_strconcat("render_", render_event_name(event), NULL);

		metrics_render_counter(out, name, help_texts[event],
				       count_of(records, event));
	}
}
