/* The configuration file, as an immutable, reference-counted value. */
#pragma once

#include "core/limits.h"

#include <glib.h>
#include <stdbool.h>

/* A [source URL] section. Strings are NULL when not given. */
struct source_config {
	char *url;
	char **mirrors; /* NULL-terminated, in order */
	bool enforce_digest;
	bool keep_republished;
	bool share; /* private charts may go to the shared registry */
};

/* Durations are in microseconds. */
struct config {
	char *path; /* NULL for the defaults */
	uint64_t max_size;
	int64_t index_ttl;
	int64_t pinned_ttl;
	int64_t deadline;
	bool offline;
	char *shared; /* oci:// URL, or NULL */
	struct limits limits;
};

/* A NULL path gives the defaults. Errors name the file and line. */
struct config *config_load(const char *path, GError **error);
struct config *config_ref(struct config *config);
void config_unref(struct config *config);

/* The section with the longest matching prefix, else defaults. Never NULL. */
const struct source_config *config_source(const struct config *config,
					  const char *url);

/* Applies the allow list; sets CHARTFS_ERROR_DENIED. */
bool config_allows(const struct config *config, const char *url,
		   GError **error);

/* url as each mirror spells it, in order, and then url itself. */
char **config_mirrors(const struct config *config, const char *url);

typedef struct config config_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(config_t, config_unref)
