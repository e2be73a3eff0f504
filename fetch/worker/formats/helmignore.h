/* .helmignore: which files of a chart's directory Helm's loader passes over. */
#pragma once

#include <glib.h>
#include <stdbool.h>

struct helmignore;

/*
 * bytes is NULL if there is no such file. The rules include Helm's built-in
 * one. Errors start with "name:line: ".
 */
struct helmignore *helmignore_parse(const char *name, GBytes *bytes,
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
