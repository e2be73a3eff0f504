/* The readers of other programs' credential files, for credentials.c. */
#pragma once

#include "base/limits.h"
#include "fetch/worker/auth/credentials.h"

/*
 * Fills found, which is blank, with what the file at path has for url. Having
 * nothing is not an error.
 */
typedef bool provider_find(const struct job *job, const char *path,
			   const char *url, struct credential *found,
			   GError **error);

provider_find docker_config_find, helm_repositories_find, netrc_find;

/* Every entry of a repositories.yaml: a name, its URL, the next name... */
char **helm_repositories_list(const struct job *job, const char *path,
			      GError **error);

/* The same, for text that has been read from path. */
char **helm_repositories_parse(const char *path, GBytes *text,
			       const struct limits *limits, GError **error);

/*
 * Copies out the first netrc entry for machine that has a password. "default"
 * never counts: it would go to any host that a manifest names.
 */
bool netrc_parse(const char *text, const char *machine, char **login,
		 char **password);
