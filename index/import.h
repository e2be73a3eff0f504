/* Checks an export (see export_format.h), and adds it to the cache. */
#pragma once

#include "index/export_format.h"

/* Checks all of an export, and returns what it holds. Changes nothing. */
struct export_contents *import_inspect(GBytes *export, GError **error);

/* Adds an export, which import_inspect() has described, to the cache. */
bool import_apply(struct cache *cache, const struct export_contents *contents,
		  GBytes *export, GError **error);
