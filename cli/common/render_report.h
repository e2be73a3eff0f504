/* Shows what the render cache has done, for status and for the exporter. */
#pragma once

#include <glib.h>
#include <jansson.h>

/* These take the cache's directory, and warn if the records cannot be read. */

/* Prints the counters and the reasons, unless nothing has been counted. */
void render_report_print(const char *cache);

/* An object with "counters" and "reasons". */
json_t *render_report_json(const char *cache);

/* Appends the counters in Prometheus's text format. */
void render_report_metrics(const char *cache, GString *out);
