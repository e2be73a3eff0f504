/* Makes a chart archive from a directory in a git commit. */
#pragma once

#include "base/request.h"
#include "fetch/worker/common/job.h"
#include "fetch/worker/formats/chart_yaml.h"
#include "fetch/worker/git/files.h"

struct resolution;

/* Everything is borrowed. */
struct git_packager {
	const struct job *job;
	const struct git_file *root;
	const struct request *request; /* which dependencies inherit from */
	struct resolution *resolution; /* is told of each dependency */
	const struct git_file *top;    /* where helm-git looks for charts */
};

/* Reads the chart in directory. CHARTFS_ERROR_NOT_FOUND means there is none. */
struct chart_yaml *git_package_describe(const struct git_packager *packager,
					const struct git_file *directory,
					GError **error);

/*
 * Returns the archive that "helm package" would make. With update, it first
 * does what "helm dependency update" does, and blocks for the downloads.
 */
GBytes *git_package(const struct git_packager *packager,
		    const struct git_file *directory, bool update,
		    GError **error);
