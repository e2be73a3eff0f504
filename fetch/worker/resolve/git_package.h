/* Packaging a chart that lies in a commit. Private to fetch/git*.c. */
#pragma once

#include "base/request.h"
#include "fetch/worker/common/job.h"
#include "fetch/worker/formats/chart_yaml.h"
#include "fetch/worker/git/files.h"

/* Everything is borrowed. */
struct git_packager {
	const struct job *job;
	const struct git_files *files;
	const struct request *request; /* whose remote its dependencies get */
};

/* The manifests of the chart in directory. Sets CHARTFS_ERROR_NOT_FOUND. */
struct chart_yaml *git_package_describe(const struct git_packager *packager,
					const char *directory, GError **error);

/*
 * What "helm package" gives, with links followed; with update, after "helm
 * dependency update". Blocks for the dependencies.
 */
GBytes *git_package(const struct git_packager *packager, const char *directory,
		    bool update, GError **error);
