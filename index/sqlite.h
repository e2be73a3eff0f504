/*
 * SQLite, as far as the cache needs it. A connection belongs to one thread.
 * Its first error sticks: later calls do nothing, and database_check() reports
 * it, so a run of statements needs one test at the end.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

struct database;

enum database_mode {
	DATABASE_SHARED,  /* locked and journalled; read-only if it must be */
	DATABASE_CREATE,  /* the same, and created if it is missing */
	DATABASE_PRIVATE, /* a file that nobody else sees until it is closed */
	DATABASE_FROZEN,  /* a file that never changes */
};

/* Never NULL. Rolls back an open transaction on closing. */
struct database *database_open(const char *path, enum database_mode mode);
void database_close(struct database *database);

/*
 * Sets CHARTFS_ERROR_CORRUPT for a damaged file, _NOT_FOUND for a missing or
 * empty one, and _IO otherwise.
 */
bool database_check(const struct database *database, GError **error);

/* Records damage that SQLite cannot see. */
void database_condemn(struct database *database, const char *why);

/* Runs statements that have no parameters. */
void database_run(struct database *database, const char *sql);

/*
 * Starts a statement, in place of the last one. types has a letter for each
 * parameter: "s" for a string, "i" for an int64_t, and "b" for a pointer and a
 * size_t. Parameters are not copied, and sql must be a constant.
 */
void database_query(struct database *database, const char *sql,
		    const char *types, ...);

/* Moves to the statement's next row. False at the end, and on failure. */
bool database_step(struct database *database);

/* Columns of the current row, valid until the next step. Never NULL. */
const char *database_text(struct database *database, int column);
const void *database_blob(struct database *database, int column, size_t *size);
int64_t database_integer(struct database *database, int column);

/* Reads the whole file, and records any damage. */
void database_verify(struct database *database);

typedef struct database database_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(database_t, database_close)
