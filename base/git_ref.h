/* Names of things in git: repositories, revisions and helm-git references. */
#pragma once

#include <glib.h>
#include <stdbool.h>

#define COMMIT_ID_LENGTH 40

/* git+SCHEME://HOST/REPOSITORY[@DIRECTORY][?ref=REVISION&...] */
struct gitref {
	char *repository; /* a URL without "git+"; may hold userinfo */
	char *directory;  /* relative and normal; "" for the root */
	char *revision;	  /* "HEAD" unless given */
	bool update_dependencies;
	bool package;
};

/* Sets CHARTFS_ERROR_INVALID. */
struct gitref *gitref_parse(const char *text, GError **error);
void gitref_free(struct gitref *reference);

/* Whether text could name a ref or a commit. "main~1" and the like cannot. */
bool gitref_is_revision(const char *text);

/* Whether text is a whole commit id, which never changes its meaning. */
bool gitref_is_commit_id(const char *text);

/* Whether remote is in git's short form for SSH, "[user@]host:path". */
bool gitref_is_scp_like(const char *remote);

typedef struct gitref gitref_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(gitref_t, gitref_free)
