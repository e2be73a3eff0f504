#include "fetch/protocol/calls.h"

GVariant *chart_id_new(const struct digest *digest, const char *file_name,
		       const char *selected)
{
	return g_variant_ref_sink(g_variant_new(
		CHART_ID_FORMAT, digest_hex(digest).text, file_name, selected));
}
