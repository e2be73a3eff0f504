/* Reads .helmignore, which lists the files that Helm leaves out of a chart. */
#pragma once

#include <glib.h>
#include <stdbool.h>

struct helmignore;

/*
 * bytes is NULL if directory has no .helmignore. The rules include Helm's
 * built-in one. Errors start with "file:line: ".
 */
struct helmignore *helmignore_parse(const char *directory, GBytes *bytes,
				    GError **error);
void helmignore_free(struct helmignore *rules);

/*
 * path is relative to the chart. Its parents are not considered: the loader
 * does not enter a directory that is ignored.
 */
bool helmignore_ignores(const struct helmignore *rules, const char *path,
			bool is_directory);

typedef struct helmignore helmignore_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(helmignore_t, helmignore_free)
