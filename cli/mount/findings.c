#include "cli/mount/findings.h"

#include "base/json.h"
#include "base/log.h"

#include <stdio.h>
#include <string.h>

static const char *const severity_names[] = { "ok", "warning", "error" };

struct report findings_begin(const struct options *options)
{
	return (struct report){
		.options = options,
		.findings = json_array(),
		.table = table_new("CHECK", "STATUS", "FINDING", NULL),
		.fixes = g_string_new(NULL),
	};
}

json_t *findings_add(struct report *report, enum severity severity,
		     const char *fix, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	g_autofree char *message = g_strdup_vprintf(format, args);
	va_end(args);

	const char *status = severity_names[severity];
	json_t *finding = json_pack(
		"{ss ss so so}", "check", report->check, "status", status,
		"message", json_from_text(message), "fix", json_from_text(fix));

	report->worst = MAX(report->worst, severity);
	json_array_append_new(report->findings, finding);
	table_add(report->table, report->check, status, message);
	if (fix) {
		g_autofree char *shown = log_printable(fix);
		g_autofree char *line =
			g_strdup_printf("  %s: %s\n", report->check, shown);

		if (!strstr(report->fixes->str, line))
			g_string_append(report->fixes, line);
	}
	return finding;
}

int findings_end(struct report *report)
{
	if (report->options->json) {
		table_print_json_new(json_pack("{ss sO}", "status",
					       severity_names[report->worst],
					       "findings", report->findings));
	} else {
		table_print(report->table);
		if (report->fixes->len > 0)
			printf("\nTo fix:\n%s", report->fixes->str);
	}
	json_decref(report->findings);
	table_free(report->table);
	g_string_free(report->fixes, true);
	return report->worst == SEVERITY_ERROR ? EXIT_FAILURE : EXIT_SUCCESS;
}
