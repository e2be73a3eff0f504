/* Selects the entry of an index, or the tag of a registry, that Helm would. */
#pragma once

#include "base/request.h"
#include "index/repo_index.h"

/*
 * entries holds each struct index_entry of one chart, in file order. With
 * are_tags they are a registry's, which have no URLs.
 *
 * Returns one of them, or NULL with CHARTFS_ERROR_NOT_FOUND. It sets
 * CHARTFS_ERROR_INVALID for a bad version spec, and if different archives have
 * the selected version and Helm's choice among them cannot be predicted.
 */
const struct index_entry *index_select(const struct request *request,
				       const GArray *entries, bool are_tags,
				       GError **error);
