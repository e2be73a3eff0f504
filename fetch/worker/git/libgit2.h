/* Sets up libgit2, and adapts its errors and handles to GLib. */
#pragma once

#include "base/error.h"

/* Leaves out old aliases, of which git_ref_t clashes with base/git_ref.h. */
#define GIT_DEPRECATE_HARD
#include <git2.h>

/* Call before anything else of libgit2's. Safe from any thread. */
void libgit2_init(void);

/* Sets *error to libgit2's last message, after what. Returns false. */
bool libgit2_fail(GError **error, enum error_code code, const char *what);

/* libgit2_fail() with CHARTFS_ERROR_CORRUPT, for a damaged git mirror. */
#define libgit2_damaged(error) \
	libgit2_fail(error, CHARTFS_ERROR_CORRUPT, "the mirror is damaged")

/* text starts with an object's id. repository may be NULL. */
bool libgit2_has(git_repository *repository, const char *text);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(git_blob, git_blob_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(git_commit, git_commit_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(git_object, git_object_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(git_odb, git_odb_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(git_reference, git_reference_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(git_repository, git_repository_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(git_tree, git_tree_free)
