/* Which functions a Go template, or text for tpl, is found to call. */
#include "fetch/worker/formats/template_calls.h"

#include <string.h>

/* The expected parts of the description; NULL if nothing varies. */
static const struct {
	const char *text;
	const char *as_template;
	const char *for_tpl;
} cases[] = {
	{ "", NULL, NULL },
	{ "now {{ .now }} {{ $now }} {{ $a.keys }} {{ (.a).values }}", NULL,
	  NULL },
	{ "{{ 1e3 }} {{ 0x1F }} {{ 'x' }} {{ \"now\" | upper }}", NULL, NULL },
	{ "{{now}}", "now", "now" },
	{ "{{-\tnow -}}", "now", "now" },
	{ "{{ $a:=now }}", "now", "now" },
	{ "{{ list\n(uuidv4) }}", "randomness", "randomness" },
	{ "{{ .a|keys }}", "map", "map" },
	{ "{{ print \"}}\" now }}", "now", "now" },
	{ "{{ print \"\\\"}}\" now }}", "now", "now" },
	{ "{{ print \"\\\\\" now }}", "now", "now" },
	{ "{{ print `\\` now }}", "now", "now" },
	{ "{{ print '\"' now '\"' }}", "now", "now" },
	{ "{{/* \" */}}{{ now }}{{/* \" */}}", "now", "now" },
	{ "{{- /* ` */ -}}{{ now }}{{/* ` */}}", "now", "now" },
	{ "{{/*/ ` */}}{{ now }}", "now", "now" },
	{ "{{/* {{ now }} */}}", NULL, "now" },
	{ "{{ \"{{ now }}\" }}", NULL, "now" },
	{ "{{ \"{{ print \\\"a\\\" now }}\" }}", NULL, "now" },
	{ "{{ $value | humanize }}", "does not know", NULL },
	{ "{{ .Release.Time }}", ".Time", ".Time" },
	{ "{{ printf \"%p\" . }}", "address", "address" },
	{ "{{ printf \"%#p\" . }}", "address", "address" },
	{ "{{ printf \"%-20[1]p\" . }}", "address", "address" },
	{ "{{ print \"5% per %d pods\" }}", NULL, NULL },
	{ "{{ \"{{\\nnow }}\" }}", NULL, "now" },
	{ "{{ \"{{ \\now }}\" }}", NULL, "now" },
	{ "{{", NULL, NULL },
	{ "{{ \"\\", NULL, NULL },
	{ "{{/*", NULL, NULL },
};

static void check(void (*read)(struct template_calls *, const char *, size_t),
		  const char *text, const char *expected)
{
	/* With no NUL after it, a sanitizer sees a read past the end. */
	g_autofree char *copy = g_memdup2(text, strlen(text));
	struct template_calls calls = { 0 };

	read(&calls, copy, strlen(text));
	if (expected ? !calls.varying || !strstr(calls.varying, expected)
		     : calls.varying != NULL)
		g_test_fail_printf("%s: %s", text, calls.varying ?: "repeats");
	g_free(calls.varying);
}

static void test_cases(void)
{
	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		check(template_calls_read, cases[i].text, cases[i].as_template);
		check(template_calls_skim, cases[i].text, cases[i].for_tpl);
	}
}

int main(int argc, char **argv)
{
	g_test_init(&argc, &argv, NULL);
	g_test_add_func("/template-calls/cases", test_cases);
	return g_test_run();
}
