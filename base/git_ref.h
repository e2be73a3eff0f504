/* Parses git revisions, remotes and helm-git references. */
#pragma once

#include "base/url.h"

#include <glib.h>
#include <stdbool.h>

#define COMMIT_ID_LENGTH 40

/* git+SCHEME://HOST/REPOSITORY[@DIRECTORY][?ref=REVISION&...] */
struct git_ref {
	char *repository;   /* a URL without "git+"; may hold userinfo */
	char *directory;    /* relative and normal; "" for the root */
	char *revision;	    /* "HEAD" unless given */
	bool leading_slash; /* the directory was written as "@/..." */
	bool update_dependencies;
	bool package;
};

/* Sets CHARTFS_ERROR_INVALID. */
struct git_ref *git_ref_parse(const char *text, GError **error);
void git_ref_free(struct git_ref *reference);

/* Whether text could name a ref or a commit. "main~1" and the like cannot. */
bool git_ref_is_revision(const char *text);

/* Whether text is a whole commit id, which never changes its meaning. */
bool git_ref_is_commit_id(const char *text);

/* The path of the repository that an SSH or git:// server is asked for. */
char *git_ref_server_path(const char *remote, const struct url *url);

typedef struct git_ref git_ref_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(git_ref_t, git_ref_free)
