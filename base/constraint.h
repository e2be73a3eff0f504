/*
 * A parsed version constraint, with the meaning that Helm's semver library
 * gives it, oddities included. The rest of the project uses base/version.h.
 */
#pragma once

#include "base/semver.h"

#include <glib.h>
#include <stdbool.h>

struct constraint;

/* Sets CHARTFS_ERROR_INVALID. */
struct constraint *constraint_parse(const char *text, GError **error);
void constraint_free(struct constraint *constraint);

bool constraint_admits(const struct constraint *constraint,
		       const struct semver *version);

typedef struct constraint constraint_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(constraint_t, constraint_free)
