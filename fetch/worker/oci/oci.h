/*
 * Helm charts in OCI registries. These calls only talk to the registry; what
 * is cached, and for how long, is the resolver's business. All block.
 * A repository is "oci://host/path/chart", with the chart's name.
 */
#pragma once

#include "base/digest.h"
#include "fetch/worker/auth/credentials.h"
#include "fetch/worker/common/job.h"

#include <glib.h>

struct oci_chart {
	struct digest manifest; /* what the reference points at */
	struct digest layer;	/* the archive */
	uint64_t size;
};

/* The strict versions among the tags, with "_" turned back into "+". */
char **oci_list_versions(const struct job *job, const char *repository,
			 const struct credential *credential, GError **error);

/* reference is a version, "sha256:..." or "version@sha256:...". */
bool oci_find_chart(const struct job *job, const char *repository,
		    const char *reference, const struct credential *credential,
		    struct oci_chart *out, GError **error);

/* Asks with HEAD which manifest reference points at now. */
bool oci_check_tag(const struct job *job, const char *repository,
		   const char *reference, const struct credential *credential,
		   struct digest *manifest, GError **error);

/* The archive, verified against its digest. */
GBytes *oci_download(const struct job *job, const char *repository,
		     const struct oci_chart *chart,
		     const struct credential *credential, GError **error);
