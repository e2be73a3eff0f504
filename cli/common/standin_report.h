/* Shows the stand-in's counters, for status and for the exporter. */
#pragma once

#include <glib.h>
#include <jansson.h>
#include <stdbool.h>

/* These take the cache's directory, and warn if the counters cannot be read. */

/* Prints a blank line and a table, unless nothing has been counted. */
void standin_report_print(const char *cache);

/* An object with "counters" and "hit_rate", or null. */
json_t *standin_report_json(const char *cache);

/* Appends these and the renders' in Prometheus's format, or returns false. */
bool standin_report_render(const char *cache, GString *out);
