/* A file or directory that the mount shows and the backing lacks. */
#pragma once

#include "fs/inode/chart_slot.h"

#include <stdatomic.h>
#include <sys/stat.h>

/* Set in the inode number of every projection, and of no real file. */
#define PHANTOM_INODE_BIT (UINT64_C(1) << 63)

#define PHANTOM_IGNORE_NAME ".gitignore"
#define PHANTOM_IGNORE_TEXT "*\n"

enum phantom_kind {
	PHANTOM_SCAFFOLD, /* a directory on the way to charts */
	PHANTOM_IGNORE,	  /* the .gitignore of a topmost scaffold */
	PHANTOM_CHART,	  /* the directory of an unpacked chart */
	PHANTOM_MEMBER,	  /* anything inside that */
	PHANTOM_ARCHIVE,
};

/* Where a phantom appears. */
struct place {
	uint64_t parent; /* its node's number */
	const struct stat *parent_status;
	const char *name;
};

struct phantom {
	/* These never change. */
	enum phantom_kind kind;
	struct stat status;
	struct binding *binding; /* NULL for a scaffold and its .gitignore */
	uint64_t edition;
	char *path; /* of a member in its chart, or an archive's name */

	atomic_bool shows_ignore;
	/* When it was written to the backing, and its node may follow; or 0. */
	_Atomic int64_t realized;
};

/* The bytes or the entries behind a phantom. */
struct content {
	GPtrArray *charts; /* keeps the other two alive */
	const struct chart *chart;
	const struct chart_entry *entry;
};

struct phantom *phantom_new_scaffold(const struct place *place, bool topmost);
struct phantom *phantom_new_ignore(const struct place *place);
struct phantom *phantom_new_chart(const struct place *place,
				  struct binding *binding);

/* These return NULL with errno set, to ENOENT if there is no such name. */
struct phantom *phantom_new_member(const struct place *place,
				   const struct phantom *parent);
struct phantom *phantom_new_archive(const struct place *place,
				    struct binding *binding);
void phantom_free(struct phantom *phantom);

/* Whether one node may stand for both. */
bool phantom_equal(const struct phantom *a, const struct phantom *b);

/* Whether it is an unpacked chart, or part of one. */
bool phantom_is_in_chart(const struct phantom *phantom);

/* The inode number of a projected name, with the content's edition or 0. */
ino_t phantom_inode(uint64_t parent, const char *name, uint64_t edition);

/* For a phantom with a binding. entry is NULL if the content has gone. */
struct content phantom_content(const struct phantom *phantom);
void content_clear(struct content *content);

typedef struct phantom phantom_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(phantom_t, phantom_free)
typedef struct content content_t;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(content_t, content_clear)
