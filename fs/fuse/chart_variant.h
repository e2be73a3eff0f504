/* A fetched chart as it is saved in a record, apart from its descriptor. */
#pragma once

#include "fetch/protocol/chart.h"

/*
 * The name, version, selected version, manifest and digest; the archive's name
 * and size, and its bytes if it is packed; each file's path, offset and size.
 */
#define CHART_TYPE "(ayayayayayaytmaya(aytt))"

/* Returns a floating value. */
GVariant *chart_to_variant(const struct chart *chart);

/* Takes fd, which is -1 for a packed chart. NULL if something is missing. */
struct chart *chart_from_variant(GVariant *value, int fd);
