/* Shows the health records of a cache, for status and explain. */
#pragma once

#include "index/health_records.h"

#include <jansson.h>

/* As health_records_list(). Is empty if there is no cache, and creates none. */
GPtrArray *health_report_load(const char *cache_directory);

/* Prints a blank line and a table, unless there is no record. */
void health_report_print(const GPtrArray *records);

/* One line, such as "throttled for 4m (HTTP 429); asked again in 56m". */
char *health_report_describe(const struct health_record *record);

json_t *health_report_json(const GPtrArray *records);
