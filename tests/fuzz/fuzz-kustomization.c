/* The input stands for a kustomization and for generators' configs. */
#include "fetch/worker/formats/kustomization.h"

#include <stdint.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check(const GPtrArray *charts)
{
	for (unsigned i = 0; charts && i < charts->len; i++) {
		const struct kustomize_chart *chart = charts->pdata[i];

		g_assert_true(chart->name && chart->home);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct limits limits = LIMITS_DEFAULT;
	g_autoptr(GBytes) bytes = g_bytes_new(data, size);
	g_autoptr(GError) error = NULL;
	g_autoptr(kustomization_t) read =
		kustomization_parse("k", bytes, &limits, &error);
	g_autoptr(kustomization_t) generators =
		kustomization_parse_generators("g", bytes, &limits, NULL);

	g_assert_true(read ? !error : g_str_has_prefix(error->message, "k"));
	check(read ? read->charts : NULL);
	check(generators ? generators->charts : NULL);
	return 0;
}
