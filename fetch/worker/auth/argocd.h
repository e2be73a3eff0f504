/* Chooses among Argo CD's repository Secrets as Argo CD does. */
#pragma once

#include "fetch/worker/auth/credentials.h"

/*
 * Fills found, which is blank, with what the Secrets under path have for url;
 * its origin is the URL of the Secret that was used. Having nothing is not an
 * error. request may be NULL; it gives the project, and says whether a chart or
 * a git repository is wanted.
 */
bool argocd_find(const struct job *job, const char *path, const char *url,
		 const struct request *request, struct credential *found,
		 GError **error);

/*
 * The URL of the Helm repository that has this name for project, which may be
 * NULL. Returns NULL, with no error, if there is none or Secrets disagree.
 */
char *argocd_repository_url(const char *path, const char *name,
			    const char *project, GError **error);
