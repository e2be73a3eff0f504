/* Writing an export. See bundle.h for its form. */
#pragma once

#include "index/export_format.h"

/* fd is an empty file, open for reading too. Each archive is verified. */
bool bundle_export(struct cache *cache, const struct bundle *bundle, int fd,
		   GError **error);
