/*
 * Reads and writes chartfs.lock. After "format 1", each line is one entry:
 *
 *   NAME SOURCE "VERSION AS WRITTEN" VERSION sha256:HEX
 *
 * A chart from git has commit:HEX instead. What is packaged into it from
 * elsewhere follows as its parts, each on a line that starts with "+". Words
 * are quoted as in a shell.
 */
#pragma once

#include "base/request.h"

#include <glib.h>

#define LOCK_DIGEST "sha256:"
#define LOCK_COMMIT "commit:"

struct lock_entry {
	/* The key. source has no credential, and wanted may be "". */
	char *name;
	char *source;
	char *wanted;

	char *version;	  /* what wanted came to */
	char *pin;	  /* starts with LOCK_DIGEST or LOCK_COMMIT */
	GPtrArray *parts; /* struct lock_entry *, sorted; they have no parts */
	unsigned line;	  /* 0 unless it was read */
};

/* An entry with the key of a request, and no version or pin yet. */
struct lock_entry *lock_entry_new(const struct request *request);
struct lock_entry *lock_entry_copy(const struct lock_entry *entry);
void lock_entry_free(struct lock_entry *entry);

/* Adds copies of part and of its own parts, unless entry has their keys. */
void lock_entry_add_part(struct lock_entry *entry,
			 const struct lock_entry *part);

/* The commit's id, or NULL if the entry pins an archive. */
const char *lock_entry_commit(const struct lock_entry *entry);

/* Whether two entries lock the same content, whatever their keys. */
bool lock_entry_agrees(const struct lock_entry *a, const struct lock_entry *b);

/* An entry's lines, as a request and a reply carry it; and the reverse. */
char *lock_entry_format(const struct lock_entry *entry);
struct lock_entry *lock_entry_parse(const char *text, GError **error);

/* A lock is a sorted array of struct lock_entry *, which it frees. */
GPtrArray *lockfile_new(void);

/* Sets CHARTFS_ERROR_INVALID; the message starts with path and the line. */
GPtrArray *lockfile_parse(const char *path, GBytes *bytes, GError **error);

/* lockfile_parse() of a file, for commands. */
GPtrArray *lockfile_read(const char *path, GError **error);
char *lockfile_format(const GPtrArray *lock);

/*
 * Takes entry. Fails if the lock has other content under its key, or another
 * digest for its version. An entry that it has already is dropped.
 */
bool lockfile_add(GPtrArray *lock, struct lock_entry *entry, GError **error);

/* The entry with the same key, or NULL. */
const struct lock_entry *lockfile_get(const GPtrArray *lock,
				      const struct lock_entry *key);

/*
 * The entry that holds for key: its own, or else one that came to the very
 * version that key asks for. Helm turns a range into such a request when it
 * writes Chart.lock. If key's source is NULL, any source will do.
 */
const struct lock_entry *lockfile_find(const GPtrArray *lock,
				       const struct lock_entry *key);

/* Sets request->lock from a lock, or if that is NULL from why it is unread. */
void lockfile_apply(const GPtrArray *lock, const GError *fault,
		    struct request *request);

typedef struct lock_entry lock_entry_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(lock_entry_t, lock_entry_free)
