/* A Helm chart's own manifests: Chart.yaml, requirements.yaml and the locks. */
#pragma once

#include "base/limits.h"

#include <glib.h>
#include <stdbool.h>

/* Strings are NULL when empty or not given. */
struct dependency {
	unsigned line;
	char *name;
	char *version;
	char *repository;
	char *condition;
	char *alias;
	bool enabled;
	/* These only go into the lock's digest, and are kept as JSON. */
	char *tags;
	char *import_values;
};

struct chartfile {
	char *api_version; /* never NULL, like the next two */
	char *name;
	char *version;
	char *file;		 /* that declares the dependencies */
	GPtrArray *dependencies; /* struct dependency * */
	/* Equal for two Chart.yaml files that Helm would read as the same. */
	char *fingerprint;
};

struct chartlock {
	char *digest; /* or NULL */
	unsigned digest_line;
	GPtrArray
		*dependencies; /* struct dependency *; NULL if file is empty */
};

/* Reads a Chart.yaml. Errors, here and below, start with "name:line: ". */
struct chartfile *chartfile_parse(const char *name, GBytes *bytes,
				  const struct limits *limits, GError **error);

/* Reads a requirements.yaml over it, as Helm does for any apiVersion. */
bool chartfile_add_requirements(struct chartfile *chart, const char *name,
				GBytes *bytes, const struct limits *limits,
				GError **error);

/* Helm's checks of the dependencies, for when both files have been read. */
bool chartfile_check(const struct chartfile *chart, GError **error);
void chartfile_free(struct chartfile *chart);

struct chartlock *chartlock_parse(const char *name, GBytes *bytes,
				  const struct limits *limits, GError **error);
void chartlock_free(struct chartlock *lock);

/*
 * What a lock with these entries has for its digest. A repository given by
 * name must have been replaced by its URL. With lock NULL, Helm 2's digest.
 */
char *chartlock_digest(const struct chartfile *chart,
		       const struct chartlock *lock);

typedef struct chartfile chartfile_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(chartfile_t, chartfile_free)
typedef struct chartlock chartlock_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(chartlock_t, chartlock_free)
