/* Parses git revisions, remotes and helm-git references. */
#pragma once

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

/* Whether text could be a commit id, whole or abbreviated. */
bool git_ref_may_be_commit_id(const char *text);

/* The text of a packet as git traces it, up to any NUL. */
char *git_ref_unescape(const char *traced);

/*
 * Reads a packet, as git traces it, in any version of the protocol. If it lists
 * a ref, puts the name and its line for ls-refs in refs, and returns true.
 */
bool git_ref_read_packet(const char *traced, GHashTable *refs);

/* The id of what an annotated tag's ls-refs line leads to, or "". */
const char *git_ref_peeled(const char *line);

typedef struct git_ref git_ref_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(git_ref_t, git_ref_free)
