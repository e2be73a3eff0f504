/* Joins the metrics of all mounts into one page, with labels for their pods. */
#pragma once

#include "cli/csi/volume_table.h"

/* Asks each mount, which takes a few seconds for one that hangs. */
void volume_metrics_render(const struct driver_settings *settings,
			   struct volume_table *volumes, GString *out);
