/* The input stands for an export, and for the list of its contents. */
#include "index/import.h"

#include <stdint.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	g_autoptr(GBytes) bytes = g_bytes_new(data, size);
	g_autoptr(export_contents_t) parsed G_GNUC_UNUSED =
		export_contents_parse(bytes, NULL);

	/* With a sound seal, or nothing behind it would be reached. */
	struct digest digest = digest_of(data, size);
	GString *sealed = g_string_new_len((const char *)data, (ssize_t)size);
	g_string_append_printf(sealed, EXPORT_TRAILER_PREFIX "%s\n",
			       digest_hex(&digest).text);

	g_autoptr(GBytes) export = g_string_free_to_bytes(sealed);
	g_autoptr(GError) error = NULL;
	g_autoptr(export_contents_t) contents = import_inspect(export, &error);
	g_assert_true(!contents != !error);
	return 0;
}
