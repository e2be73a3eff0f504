/* Where a chart's mark is; see project_mark.h. This needs no engine. */
#pragma once

/* The name of the chart's directory follows. */
#define PROJECT_MARK_PREFIX ".chartfs-project-"

/* The absolute path that the mark of the chart in directory would have. */
char *project_mark_path(const char *directory);
