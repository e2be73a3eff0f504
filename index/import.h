/* Reading an export. See bundle.h for its form. */
#pragma once

#include "index/export_format.h"

/* Checks all of an export, and returns what it holds. Changes nothing. */
struct bundle *bundle_inspect(GBytes *export, GError **error);

/* Adds an export, which bundle_inspect() has described, to the cache. */
bool bundle_import(struct cache *cache, const struct bundle *bundle,
		   GBytes *export, GError **error);
