#include "fetch/worker/signature/signatures.h"

json_t *signatures_encode(GBytes *bytes)
{
	g_autofree char *text = g_base64_encode(g_bytes_get_data(bytes, NULL),
						g_bytes_get_size(bytes));

	return json_string(text);
}

GBytes *signatures_decode(const json_t *string)
{
	size_t size;
	void *data = g_base64_decode(json_string_value(string) ?: "", &size);

	return g_bytes_new_take(data, size);
}
