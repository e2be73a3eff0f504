/*
 * The real helm behind the stand-in: the program that CHARTFS_HELM names, or
 * else the first "helm" on PATH that does not lead back here. argv[0] is never
 * passed on, and exit statuses are 126 and 127 where a shell's would be.
 */
#pragma once

#include <stdbool.h>

#define EXIT_CANNOT_RUN 126
#define EXIT_NOT_FOUND 127

/* Helm's callers expect only helm's messages, unless CHARTFS_DEBUG is set. */
void real_helm_configure_log(void);

/*
 * Whether a stand-in has passed this very command on, and it has come back:
 * through a wrapper script, say, or a second copy of chartfs.
 */
bool real_helm_led_back(char **argv);

/*
 * Becomes helm. Returns a status only if the render cache has answered instead,
 * or if it cannot, after saying why.
 */
int real_helm_exec(char **argv);

/*
 * Whether helm is older than a release such as "3.17.0". The first call has to
 * run it. A helm that is missing, or does not tell, counts as the newest.
 */
bool real_helm_predates(const char *release);
