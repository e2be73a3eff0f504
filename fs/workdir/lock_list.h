/* The file that lists the git locks which one connection has created. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* Inode numbers are used again, and the birth time tells such files apart. */
struct file_identity {
	uint64_t inode;
	int64_t birth; /* in microseconds; 0 if the filesystem keeps none */
};

/* An empty name stands for directory itself, which may then be any file. */
bool file_identify(int directory, const char *name, struct file_identity *out);

struct lock_record {
	/*
	 * With inode 0 the file was about to be created at the time of birth,
	 * or if that is 0 too, it has not been.
	 */
	struct file_identity file;
	pid_t holder;	      /* the process that created it; 0 if unknown */
	unsigned holder_name; /* see procfs_hash_name() */
	const char *path;     /* in the backing */
};

/* Whether git might use a file of this name as a lock. */
bool lock_list_matches(const char *name);

void lock_list_format(GString *out, const struct lock_record *record);

/* directory is the one that holds the lock. */
typedef void lock_visitor(int directory, const struct lock_record *record,
			  void *data);

/*
 * Visits the listed locks that lie in a git directory and are still the same
 * files. With pending, also visits those that may be being created now.
 */
void lock_list_visit(int list, int backing, bool pending, lock_visitor *visit,
		     void *data);
