/* A file or directory that the mount shows and the backing lacks. */
#pragma once

#include "fs/inode/chart_slot.h"

#include <stdatomic.h>
#include <sys/stat.h>

#define PROJECTED_IGNORE_NAME ".gitignore"
#define PROJECTED_IGNORE_TEXT "*\n"

enum projected_kind {
	PROJECTED_PARENT, /* a directory on the way to charts */
	PROJECTED_IGNORE, /* the .gitignore in the topmost of those */
	PROJECTED_CHART,  /* the directory of an unpacked chart */
	PROJECTED_MEMBER, /* anything inside that */
	PROJECTED_ARCHIVE,
};

/* Where a projected file appears. */
struct place {
	uint64_t parent; /* its node's number */
	const struct stat *parent_status;
	const char *name;
	pid_t reader; /* to whom; a slot may show each another generation */
};

struct projected_file {
	/* These never change. */
	enum projected_kind kind;
	struct stat status;
	struct slot *slot; /* NULL for a parent and its .gitignore */
	uint64_t generation;
	char *path; /* of a member in its chart, or an archive's name */

	struct record *record; /* once a node has it */

	/* These change only through the functions below. */
	atomic_bool shows_ignore;
	/* When it was copied up, after which its node may become real; or 0. */
	_Atomic int64_t copied_up;
};

/* The bytes or the entries behind a projected file. */
struct content {
	struct slot_content *owner; /* keeps the other two alive */
	const struct chart *chart;
	const struct chart_entry *entry;
};

struct projected_file *projected_file_new_parent(const struct place *place,
						 bool topmost);
struct projected_file *projected_file_new_ignore(const struct place *place);
struct projected_file *projected_file_new_chart(const struct place *place,
						struct slot *slot);

/* These return NULL with errno set, to ENOENT if there is no such name. */
struct projected_file *
projected_file_new_member(const struct place *place,
			  const struct projected_file *parent);
struct projected_file *projected_file_new_archive(const struct place *place,
						  struct slot *slot);
void projected_file_free(struct projected_file *projected);

/* Records it for the node of this number. */
void projected_file_save(struct projected_file *projected, uint64_t node);

/* What was recorded for that node, or NULL. See slots_restore(). */
struct projected_file *projected_file_restore(struct slots *slots,
					      uint64_t node);

/* A parent's .gitignore has been deleted. */
void projected_file_hide_ignore(struct projected_file *projected);

/* It is being copied up now. */
void projected_file_note_copy_up(struct projected_file *projected);

/* Whether one node may stand for both. */
bool projected_file_equal(const struct projected_file *a,
			  const struct projected_file *b);

/* Whether it is an unpacked chart, or part of one. */
bool projected_file_is_in_chart(const struct projected_file *projected);

/* False for a chart whose readers are not all shown the same, or not yet. */
bool projected_file_is_shared(const struct projected_file *projected);

/* For a file that has a slot. entry is NULL if the content has gone. */
struct content projected_file_content(const struct projected_file *projected);

/* The same, within owner, which it takes and which may be NULL. */
struct content projected_file_content_in(const struct projected_file *projected,
					 struct slot_content *owner);
void content_clear(struct content *content);

typedef struct projected_file projected_file_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(projected_file_t, projected_file_free)
typedef struct content content_t;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(content_t, content_clear)
