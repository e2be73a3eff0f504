/*
 * A thin wrapper around SQLite. A connection belongs to one thread. After its
 * first error, calls do nothing and sqlite_check() reports that error, so a run
 * of statements needs only one test at the end.
 */
#pragma once

#include "base/digest.h"

struct sqlite;

enum sqlite_mode {
	DB_SHARED,    /* locked and journalled; read-only if it must be */
	DB_CREATE,    /* the same, and created if it is missing */
	DB_PRIVATE,   /* a file that nobody else sees until it is closed */
	DB_IMMUTABLE, /* a file that never changes */
};

/* Never returns NULL. Closing rolls back an open transaction. */
struct sqlite *sqlite_open(const char *path, enum sqlite_mode mode);
void sqlite_close(struct sqlite *db);

/*
 * Sets CHARTFS_ERROR_CORRUPT for a damaged file, _NOT_FOUND for a missing or
 * empty one, and _IO otherwise.
 */
bool sqlite_check(const struct sqlite *db, GError **error);

/* Marks the file as corrupt unless a column holds the expected checksum. */
void sqlite_expect_checksum(struct sqlite *db, int column,
			    const struct digest *expected);

/* Records damage that SQLite cannot see. */
void sqlite_set_corrupt(struct sqlite *db, const char *why);

/* Runs statements that have no parameters. */
void sqlite_run(struct sqlite *db, const char *sql);

/*
 * Starts a statement, in place of the last one. types has a letter for each
 * parameter: "s" for a string, "i" for an int64_t, and "b" for a pointer and a
 * size_t. Parameters are not copied, and sql must be a constant.
 */
void sqlite_query(struct sqlite *db, const char *sql, const char *types, ...);

/* Runs a statement that returns no rows. Parameters may be temporaries. */
#define sqlite_change(db, ...) (sqlite_query(db, __VA_ARGS__), sqlite_step(db))

/* Moves to the statement's next row. False at the end, and on failure. */
bool sqlite_step(struct sqlite *db);

/* Columns of the current row, valid until the next step. Never NULL. */
const char *sqlite_text(struct sqlite *db, int column);
const void *sqlite_blob(struct sqlite *db, int column, size_t *size);
int64_t sqlite_integer(struct sqlite *db, int column);

/* Reads the whole file, and records any damage. */
void sqlite_verify(struct sqlite *db);

typedef struct sqlite sqlite_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(sqlite_t, sqlite_close)
