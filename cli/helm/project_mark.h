/*
 * Keeps one Argo CD project from rendering a chart that the stand-in has
 * unpacked for another.
 *
 * Projects share a checkout, and kustomize does not pull a chart that is there
 * already. So a chart that took a project's credential gets a hidden file
 * beside it, the mark, which says where it came from and for whom. Another
 * project may render it only if that project can fetch the same archive.
 */
#pragma once

#include "base/request.h"
#include "cli/common/staging.h"
#include "fetch/protocol/chart.h"

/* staging_publish() of the unpacked chart, after its mark. */
bool project_mark_publish(const struct staging *staging,
			  const struct request *request,
			  const struct chart *chart, GError **error);

/* Fails if argv is a "helm template" of a chart that is not this project's. */
bool project_mark_check(char **argv, GError **error);
