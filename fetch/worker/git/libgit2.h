/* Sets up libgit2, and adapts its errors and handles to GLib. */
#pragma once

#include "base/error.h"

/* Leaves out old aliases, of which git_ref_t clashes with base/git_ref.h. */
#define GIT_DEPRECATE_HARD
#include <git2.h>

/* Opens a bare repository, or returns NULL. Safe from any thread. */
git_repository *libgit2_open(const char *path);

/* Sets CHARTFS_ERROR_CORRUPT, with libgit2's last message. Returns false. */
bool libgit2_damaged(GError **error);

/* text starts with an object's id. repository may be NULL. */
bool libgit2_has(git_repository *repository, const char *text);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(git_blob, git_blob_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(git_commit, git_commit_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(git_object, git_object_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(git_odb, git_odb_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(git_reference, git_reference_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(git_repository, git_repository_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(git_tree, git_tree_free)
