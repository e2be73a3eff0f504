/* Helm's repositories.yaml, as "helm repo add" writes it. */
#pragma once

#include "fetch/credentials.h"

/* Fills a blank credential from the entry that is url's longest prefix. */
bool helmrepos_find(const struct job *job, const char *path, const char *url,
		    struct credential *found, GError **error);

/* The URL of the entry called name; NULL, without an error, if there is none.
 */
char *helmrepos_url(const struct job *job, const char *path, const char *name,
		    GError **error);
