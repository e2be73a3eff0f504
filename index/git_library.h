/* Sets up libgit2, and adapts its errors and handles to GLib. */
#pragma once

#include "base/error.h"

/* Leaves out old aliases, of which git_ref_t clashes with base/git_ref.h. */
#define GIT_DEPRECATE_HARD
#include <git2.h>

/* Opens a bare repository, or returns NULL. Safe from any thread. */
git_repository *git_library_open(const char *path);

/* Sets CHARTFS_ERROR_CORRUPT, with libgit2's last message. Returns false. */
bool git_library_damaged(GError **error);

/* text starts with an object's id. Either may be NULL. */
bool git_library_has(git_repository *repository, const char *text);

/* The text lasts until the thread's next call of git_oid_tostr_s(). */
#define git_library_commit_id(commit) git_oid_tostr_s(git_commit_id(commit))

G_DEFINE_AUTOPTR_CLEANUP_FUNC(git_blob, git_blob_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(git_commit, git_commit_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(git_object, git_object_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(git_odb, git_odb_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(git_odb_object, git_odb_object_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(git_remote, git_remote_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(git_repository, git_repository_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(git_revwalk, git_revwalk_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(git_tree, git_tree_free)
