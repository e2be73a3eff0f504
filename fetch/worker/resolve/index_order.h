/*
 * Predicts which of several equal versions Helm finds first in an index. Helm
 * sorts the versions with Go's sort.Sort, which does not keep equal ones in
 * their order.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/*
 * versions are all of a chart's, valid and in file order. tied marks one or
 * more that are equal. Returns the position of the marked version that Helm
 * sorts first, or -1 if that cannot be predicted.
 */
int index_order_first(const char *const *versions, const bool *tied,
		      size_t count);
