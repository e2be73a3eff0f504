/* Writes part of the cache to an export, as export_format.h describes it. */
#pragma once

#include "index/export_format.h"

/* Takes entry, and adds it to contents with its signatures. */
void export_add_chart(const struct cache *cache, struct chart_db_entry *entry,
		      struct export_contents *contents);

/* Adds a cached index, unless it is damaged or has gone. */
void export_add_index(const struct cache *cache, const struct digest *key,
		      struct export_contents *contents);

/* fd is an empty file, open for reading too. Each archive is verified. */
bool export_write(struct cache *cache, const struct export_contents *contents,
		  int fd, GError **error);
