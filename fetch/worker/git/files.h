/* Lists and reads a commit's files, straight from the object database. */
#pragma once

#include "fetch/worker/git/attributes.h"
#include "fetch/worker/git/libgit2.h"

struct git_file {
	char *path; /* from the root */
	git_filemode_t mode;
	git_oid id;
	struct attributes attributes;
	GPtrArray *children; /* struct git_file *; NULL unless a directory */
};

/* Everything in a commit, as a checkout would have it. */
struct git_files {
	git_repository *repository; /* borrowed */
	GHashTable *by_path;	    /* struct git_file *; the root is "" */
};

/* Refuses names that git would not check out, and oversized trees. */
struct git_files *git_files_new(git_commit *commit, GError **error);
void git_files_free(struct git_files *files);

/*
 * The file or directory at path, with every symbolic link followed. Sets
 * CHARTFS_ERROR_NOT_FOUND, or _INVALID for a path that enters a submodule or
 * leaves the repository.
 */
const struct git_file *git_files_find(const struct git_files *files,
				      const char *path, GError **error);

/* The same for a name in directory, but NULL unless that leads to a file. */
const struct git_file *git_files_find_file(const struct git_files *files,
					   const char *directory,
					   const char *name);

/* The size of what git_file_read() gives. */
bool git_file_size(git_repository *repository, const struct git_file *file,
		   uint64_t *size, GError **error);

/*
 * A file's content, or a link's target. A Git LFS pointer is
 * CHARTFS_ERROR_INVALID, and more than limit bytes _TOO_LARGE.
 */
GBytes *git_file_read(git_repository *repository, const struct git_file *file,
		      uint64_t limit, GError **error);

/* A link's target as a string. */
char *git_file_target(git_repository *repository, const struct git_file *file,
		      GError **error);

typedef struct git_files git_files_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(git_files_t, git_files_free)
