/*
 * Collects the files that may be of a kind with markers (see manifest_kind.h).
 * It only searches their text, so that the worker need not parse every YAML
 * file of a tree. Paths are absolute. What cannot be read is passed over.
 */
#pragma once

#include "fetch/protocol/manifest_kind.h"

#include <stdint.h>

struct marked_files {
	uint64_t limit; /* so many bytes of each file are searched */
	GHashTable *seen;
	GPtrArray *files[PLAN_KIND_COUNT];
	GPtrArray *sources[PLAN_KIND_COUNT];
};

struct marked_files *marked_files_new(uint64_t limit);
void marked_files_free(struct marked_files *marked);

/* Searches a file, if its name suits some kind. */
void marked_files_add(struct marked_files *marked, const char *path);

/* Searches a file of any name. Returns whether it is of some kind. */
bool marked_files_add_named(struct marked_files *marked, const char *path);

/* Searches every file at or below a directory, following no link to another. */
void marked_files_add_tree(struct marked_files *marked, const char *path);

/* The same, but only for the kinds' sources. */
void marked_files_add_sources(struct marked_files *marked, const char *path);

typedef struct marked_files marked_files_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(marked_files_t, marked_files_free)
