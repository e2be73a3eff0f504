/* Packaging a chart that lies in a commit. Private to fetch/git*.c. */
#pragma once

#include "core/chartfile.h"
#include "core/request.h"
#include "fetch/gittree.h"
#include "fetch/job.h"

/* Everything is borrowed. */
struct git_packager {
	const struct job *job;
	const struct git_files *files;
	const struct request *request; /* whose remote its dependencies get */
};

/* The manifests of the chart in directory. Sets CHARTFS_ERROR_NOT_FOUND. */
struct chartfile *git_package_describe(const struct git_packager *packager,
				       const char *directory, GError **error);

/*
 * What "helm package" gives, with links followed; with update, after "helm
 * dependency update". Blocks for the dependencies.
 */
GBytes *git_package(const struct git_packager *packager, const char *directory,
		    bool update, GError **error);
