#include "cli/common/table.h"

#include "base/json.h"
#include "base/log.h"

#include <inttypes.h>
#include <stdio.h>

#define MAX_COLUMNS 16
#define GAP 2

struct table {
	GPtrArray *cells; /* row by row, the headings first */
	unsigned columns;
	int widths[MAX_COLUMNS];
	bool right[MAX_COLUMNS];
};

/* The number of terminal columns that valid UTF-8 text takes. */
static int display_width(const char *text)
{
	int width = 0;

	for (; *text; text = g_utf8_next_char(text)) {
		gunichar c = g_utf8_get_char(text);
		if (!g_unichar_iszerowidth(c))
			width += g_unichar_iswide(c) ? 2 : 1;
	}
	return width;
}

static void add_cell(struct table *table, unsigned column, const char *text)
{
	char *cell = log_printable(text && *text ? text : "-");
	int width = display_width(cell);

	table->widths[column] = MAX(table->widths[column], width);
	g_ptr_array_add(table->cells, cell);
}

struct table *table_new(const char *heading, ...)
{
	struct table *table = g_new0(struct table, 1);
	table->cells = g_ptr_array_new_with_free_func(g_free);

	va_list args;
	va_start(args, heading);
	for (; heading; heading = va_arg(args, const char *)) {
		unsigned column = table->columns++;
		g_assert(column < MAX_COLUMNS);
		table->right[column] = *heading == '>';
		add_cell(table, column, heading + table->right[column]);
	}
	va_end(args);
	return table;
}

void table_free(struct table *table)
{
	g_ptr_array_unref(table->cells);
	g_free(table);
}

void table_add(struct table *table, ...)
{
	va_list args;
	va_start(args, table);
	for (unsigned column = 0; column < table->columns; column++)
		add_cell(table, column, va_arg(args, const char *));
	va_end(args);
}

bool table_is_empty(const struct table *table)
{
	return table->cells->len == table->columns;
}

void table_print(const struct table *table)
{
	if (table_is_empty(table))
		return;

	for (unsigned i = 0; i < table->cells->len; i++) {
		const char *cell = table->cells->pdata[i];
		unsigned column = i % table->columns;
		int slack = table->widths[column] - display_width(cell);
		int before = table->right[column] ? slack : 0;

		printf("%*s%s", before, "", cell);
		if (column == table->columns - 1)
			putchar('\n');
		else
			printf("%*s", slack - before + GAP, "");
	}
}

char *table_size(uint64_t bytes)
{
	if (bytes < 1024)
		return g_strdup_printf("%" PRIu64 " B", bytes);

	/* g_format_size() puts a no-break space, which awk does not split. */
	const char *prefix = "KMGTPE";
	double amount = (double)bytes / 1024;
	for (; amount >= 1023.95; prefix++)
		amount /= 1024;
	return g_strdup_printf("%.1f %ciB", amount, *prefix);
}

char *table_duration(int64_t microseconds)
{
	int64_t seconds = MAX(microseconds, 0) / G_USEC_PER_SEC;
	int64_t minutes = seconds / 60;
	int64_t hours = minutes / 60;

	if (seconds < 120)
		return g_strdup_printf("%" PRId64 "s", seconds);
	if (minutes < 120)
		return g_strdup_printf("%" PRId64 "m", minutes);
	if (hours < 48)
		return g_strdup_printf("%" PRId64 "h", hours);
	return g_strdup_printf("%" PRId64 "d", hours / 24);
}

char *table_age(int64_t time)
{
	g_autofree char *duration =
		table_duration(g_get_real_time() - MAX(time, 0));

	return g_strconcat(duration, " ago", NULL);
}

json_t *table_json_time(int64_t time)
{
	g_autoptr(GDateTime) moment =
		g_date_time_new_from_unix_utc(time / G_USEC_PER_SEC);
	g_autofree char *text =
		moment ? g_date_time_format_iso8601(moment) : NULL;

	return json_from_text(text);
}

void table_print_json_new(json_t *value)
{
	/* Escaping to ASCII keeps untrusted text from steering a terminal. */
	json_dumpf(value, stdout,
		   JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_ENCODE_ANY |
			   JSON_REAL_PRECISION(6));
	putchar('\n');
	json_decref(value);
}
