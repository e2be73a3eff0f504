/*
 * Collects the files that "helm package" would put in a chart's archive, from
 * a work tree or from a git commit.
 */
#pragma once

#include "base/limits.h"
#include "fetch/worker/formats/helmignore.h"

struct chart_walk {
	/* Calls chart_walk_entry() for each entry of a directory. */
	bool (*list)(struct chart_walk *walk, const char *path,
		     const char *name, GError **error);
	GBytes *(*read)(struct chart_walk *walk, const char *path,
			GError **error);
	void *tree;	   /* what those two read from */
	const char *label; /* names the chart in errors */
	const struct helmignore *rules;
	const struct limits *limits;

	GTree *files;	/* the result; from chart_archive_files_new() */
	uint64_t count; /* of files and directories so far */
	uint64_t depth;
	uint64_t size;
};

/*
 * Adds a file or a whole directory, unless .helmignore excludes it. path is
 * its path in the tree, and name its path in the chart. For a symbolic link,
 * is_directory describes the target. A walk starts with list(), for name "".
 */
bool chart_walk_entry(struct chart_walk *walk, const char *path,
		      const char *name, bool is_directory, GError **error);

/* Adds a file that is not in the tree. Takes bytes. */
bool chart_walk_add(struct chart_walk *walk, const char *name, GBytes *bytes,
		    GError **error);
