/* Versions and constraints, as Helm 4 understands them. */
#pragma once

#include "base/request.h"

#include <glib.h>
#include <stdbool.h>

/* Helm's lenient grammar: "v1.2" is a version. */
bool version_is_valid(const char *text);

/* SemVer 2 to the letter, as Helm demands of the OCI tags that it lists. */
bool version_is_strict(const char *text);

/* Whether a constraint (or NULL) names one whole version, like "v1.2.3+b". */
bool version_is_pinned(const char *constraint);

/* Orders valid versions like strcmp(), ignoring "v" and "+build". */
int version_compare(const char *a, const char *b);

/* The same text for versions that compare equal; NULL for an invalid one. */
char *version_canonical(const char *text);

/* False also when either argument is invalid. */
bool version_satisfies(const char *version, const char *constraint);

/* Sets CHARTFS_ERROR_INVALID. */
bool version_check_constraint(const char *constraint, GError **error);

/*
 * Applies the request's version, selection and devel to the versions of an
 * index; NULL and invalid ones are passed over, and of equal ones the first is
 * taken. Returns its position, or -1 with CHARTFS_ERROR_NOT_FOUND or _INVALID.
 */
int version_select(const struct request *request, const char *const *versions,
		   size_t count, GError **error);
