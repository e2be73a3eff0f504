/* Helm's repositories.yaml, as "helm repo add" writes it. */
#pragma once

#include "fetch/worker/auth/credentials.h"

/* Fills a blank credential from the entry that is url's longest prefix. */
bool helm_repositories_find(const struct job *job, const char *path,
			    const char *url, struct credential *found,
			    GError **error);

/* Every entry: a name, its URL, the next name and so on. */
char **helm_repositories_list(const struct job *job, const char *path,
			      GError **error);
