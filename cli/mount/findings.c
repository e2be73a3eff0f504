#include "cli/mount/findings.h"

#include "base/json.h"
#include "base/log.h"
#include "cli/common/table.h"

#include <stdio.h>

struct finding {
	const char *check;
	enum severity severity;
	char *message;
	char *fix;
};

struct findings {
	GArray *all; /* of struct finding */
	const char *check;
	enum severity worst;
};

static const char *const severity_names[] = {
	[SEVERITY_OK] = "ok",
	[SEVERITY_WARNING] = "warning",
	[SEVERITY_ERROR] = "error",
};

static void finding_clear(void *data)
{
	struct finding *finding = data;

	g_free(finding->message);
	g_free(finding->fix);
}

static const struct finding *finding_at(const struct findings *findings,
					unsigned i)
{
	return &g_array_index(findings->all, struct finding, i);
}

struct findings *findings_new(void)
{
	struct findings *findings = g_new0(struct findings, 1);

	findings->all = g_array_new(false, false, sizeof(struct finding));
	g_array_set_clear_func(findings->all, finding_clear);
	return findings;
}

void findings_free(struct findings *findings)
{
	g_array_unref(findings->all);
	g_free(findings);
}

void findings_begin(struct findings *findings, const char *check)
{
	findings->check = check;
}

void findings_add(struct findings *findings, enum severity severity,
		  const char *fix, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	struct finding finding = {
		.check = findings->check,
		.severity = severity,
		.message = g_strdup_vprintf(format, args),
		.fix = g_strdup(fix),
	};
	va_end(args);

	g_array_append_val(findings->all, finding);
	findings->worst = MAX(findings->worst, severity);
}

bool findings_have_error(const struct findings *findings)
{
	return findings->worst == SEVERITY_ERROR;
}

void findings_print(const struct findings *findings)
{
	g_autoptr(table_t) table =
		table_new("CHECK", "STATUS", "FINDING", NULL);
	g_autoptr(GString) fixes = g_string_new(NULL);

	for (unsigned i = 0; i < findings->all->len; i++) {
		const struct finding *finding = finding_at(findings, i);
		table_add(table, finding->check,
			  severity_names[finding->severity], finding->message);
		if (!finding->fix)
			continue;

		g_autofree char *fix = log_printable(finding->fix);
		g_string_append_printf(fixes, "  %s: %s\n", finding->check,
				       fix);
	}

	table_print(table);
	if (fixes->len > 0)
		printf("\nTo fix:\n%s", fixes->str);
}

void findings_print_json(const struct findings *findings)
{
	json_t *list = json_array();

	for (unsigned i = 0; i < findings->all->len; i++) {
		const struct finding *finding = finding_at(findings, i);
		json_array_append_new(
			list,
			json_pack("{ss ss so so}", "check", finding->check,
				  "status", severity_names[finding->severity],
				  "message", json_from_text(finding->message),
				  "fix", json_from_text(finding->fix)));
	}

	json_auto_t *report =
		json_pack("{ss so}", "status", severity_names[findings->worst],
			  "findings", list);
	table_print_json(report);
}
