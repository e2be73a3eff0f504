/* Writes part of the cache to an export, as export_format.h describes it. */
#pragma once

#include "index/export_format.h"

/* fd is an empty file, open for reading too. Each archive is verified. */
bool export_write(struct cache *cache, const struct export_contents *contents,
		  int fd, GError **error);
