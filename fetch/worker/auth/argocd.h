/* Argo CD's repository and repo-creds Secrets, mounted as volumes. */
#pragma once

#include "fetch/worker/auth/credentials.h"

/*
 * Fills a blank credential from the Secret whose URL is url's longest prefix.
 * Each directory at or under path that has a file called "url" is a Secret.
 */
bool argocd_find(const struct job *job, const char *path, const char *url,
		 struct credential *found, GError **error);
