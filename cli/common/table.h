/* Prints reports: aligned tables for people, and JSON for programs. */
#pragma once

#include <glib.h>
#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

struct table;

/* Takes the headings. A column whose heading starts with ">" aligns right. */
struct table *table_new(const char *heading, ...) G_GNUC_NULL_TERMINATED;
void table_free(struct table *table);

/*
 * Adds a row: exactly one string for each column, copied through
 * log_printable(). NULL and "" show as "-".
 */
void table_add(struct table *table, ...);

bool table_is_empty(const struct table *table);

/* Prints nothing, not even the headings, if there are no rows. */
void table_print(const struct table *table);

/* Such as "512 B" or "1.5 MiB". The caller frees these three. */
char *table_size(uint64_t bytes);

/* Such as "45s", "12m", "3h" or "9d". */
char *table_duration(int64_t microseconds);

/* Such as "12m ago", for a time by g_get_real_time(). */
char *table_age(int64_t time);

/* An RFC 3339 string in UTC, for a time by g_get_real_time(). */
json_t *table_json_time(int64_t time);

/* Prints value, indented and in ASCII, and takes over the reference. */
void table_print_json_new(json_t *value);

typedef struct table table_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(table_t, table_free)
