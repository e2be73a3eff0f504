/* The input stands for a caller's executable. */
#include "fetch/worker/program_kind.h"

#include <stdint.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	g_autoptr(GBytes) bytes = g_bytes_new(data, size);
	g_autoptr(go_buildinfo_t) info = go_buildinfo_parse(bytes);

	g_assert_true((program_kind_of(info) == PROGRAM_NO_MODULES) == !info);
	return 0;
}
