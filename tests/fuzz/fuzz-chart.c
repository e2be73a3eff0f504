/* The input stands for a Chart.yaml, a lock, a .helmignore and a template. */
#include "fetch/worker/formats/chart_yaml.h"
#include "fetch/worker/formats/helmignore.h"
#include "fetch/worker/formats/template_calls.h"

#include <stdint.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct limits limits = LIMITS_DEFAULT;
	g_autoptr(GBytes) bytes = g_bytes_new(data, size);
	g_autoptr(chart_yaml_t) chart =
		chart_yaml_load("c", bytes, bytes, &limits, NULL);
	g_autoptr(chart_lock_t) lock =
		chart_lock_parse("l", bytes, &limits, NULL);
	g_autoptr(helmignore_t) rules = helmignore_parse("i", bytes, NULL);

	if (chart) {
		g_autofree char *digest = chart_lock_digest(
			chart, lock && lock->dependencies ? lock : NULL);
		g_autofree char *text = chart_yaml_format(chart);

		g_assert_true(g_str_has_prefix(digest, "sha256:"));
		g_assert_true(g_utf8_validate(text, -1, NULL));
	}
	g_ptr_array_unref(chart_yaml_skim(bytes, &limits));
	if (rules)
		helmignore_ignores(rules, "templates/tests/a.yaml", size % 2);

	struct template_calls calls = { 0 };
	template_calls_read(&calls, (const char *)data, size);
	template_calls_skim(&calls, (const char *)data, size);
	g_free(calls.varying);
	return 0;
}
