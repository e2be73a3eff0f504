/* The input is a constraint, and then one version on each further line. */
#include "base/version.h"

#include <stdint.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	g_autofree char *text = g_strndup((const char *)data, size);
	g_auto(GStrv) lines = g_strsplit(text ? text : "", "\n", 32);

	if (!lines[0])
		return 0;

	const char *const *versions = (const char *const *)lines + 1;
	size_t count = g_strv_length(lines) - 1;
	g_autoptr(request_t) request =
		request_new("", "c", lines[0], SELECT_DEPENDENCY);
	int chosen = version_select(request, versions, count, NULL);

	g_assert_true(chosen < 0 ||
		      version_satisfies(versions[chosen], lines[0]));
	for (size_t i = 0; i < count; i++) {
		if (!version_satisfies(versions[i], lines[0]))
			continue;
		g_assert_cmpint(chosen, >=, 0);
		g_assert_cmpint(version_compare(versions[chosen], versions[i]),
				>=, 0);
	}
	return 0;
}
