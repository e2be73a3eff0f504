/* Reads a Helm chart's Chart.yaml, requirements.yaml and lock file. */
#pragma once

#include "base/limits.h"

#include <glib.h>
#include <stdbool.h>

/* Starts the repository of a dependency that is a local directory. */
#define FILE_SCHEME "file://"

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

struct chart_yaml {
	char *api_version; /* never NULL, like the next two */
	char *name;
	char *version;
	char *file;		 /* that declares the dependencies */
	GPtrArray *dependencies; /* struct dependency * */
	/* Helm tells "dependencies: []" from a chart that lacks the key. */
	bool lists_dependencies;
	GData *other_fields; /* a field's name to its value in JSON */
};

struct chart_lock {
	char *digest; /* or NULL */
	unsigned digest_line;
	GPtrArray *dependencies; /* as above; NULL if the file is empty */
};

/* Reads a Chart.yaml. Errors, here and below, start with "name:line: ". */
struct chart_yaml *chart_yaml_parse(const char *name, GBytes *bytes,
				    const struct limits *limits,
				    GError **error);

/*
 * Reads a directory's Chart.yaml and then its requirements.yaml, which may be
 * NULL, as Helm does for any apiVersion. Also checks the dependencies.
 */
struct chart_yaml *chart_yaml_load(const char *directory, GBytes *bytes,
				   GBytes *requirements,
				   const struct limits *limits, GError **error);
void chart_yaml_free(struct chart_yaml *chart);

/*
 * What can be read of the dependencies (struct dependency *) in a Chart.yaml or
 * requirements.yaml that may be invalid. Each has a name and a repository.
 */
GPtrArray *chart_yaml_skim(GBytes *bytes, const struct limits *limits);

/*
 * Writes the chart's fields as a Chart.yaml. Two files that Helm would read as
 * the same give the same text.
 */
char *chart_yaml_format(struct chart_yaml *chart);

/* Whether Helm accepts text as a chart's type, or as a dependency's alias. */
bool chart_yaml_is_type(const char *text);
bool chart_yaml_is_alias(const char *text);

struct chart_lock *chart_lock_parse(const char *name, GBytes *bytes,
				    const struct limits *limits,
				    GError **error);
void chart_lock_free(struct chart_lock *lock);

/*
 * Returns the digest that Helm writes in this lock, or Helm 2's if lock is
 * NULL. A repository given by name must have been replaced by its URL.
 */
char *chart_lock_digest(const struct chart_yaml *chart,
			const struct chart_lock *lock);

typedef struct chart_yaml chart_yaml_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(chart_yaml_t, chart_yaml_free)
typedef struct chart_lock chart_lock_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(chart_lock_t, chart_lock_free)
