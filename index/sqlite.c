#include "index/sqlite.h"

#include "base/error.h"
#include "base/timing.h"

#include <errno.h>
#include <sqlite3.h>
#include <string.h>
#include <sys/stat.h>

struct database {
	char *path;
	sqlite3 *connection;
	sqlite3_stmt *statement;
	const char *sql; /* of statement */
	GError *error;
};

static bool is_absent(const char *path)
{
	struct stat status;

	return stat(path, &status) == 0 ? status.st_size == 0 : errno == ENOENT;
}

static bool note(struct database *database, int result)
{
	enum error_code code = CHARTFS_ERROR_IO;

	switch (result) {
	case SQLITE_OK:
	case SQLITE_ROW:
	case SQLITE_DONE:
		return true;
	case SQLITE_CORRUPT:
	case SQLITE_NOTADB:
	case SQLITE_ERROR: /* our statements are right, so the schema is not */
		/* Rolling back its first transaction leaves a file empty. */
		code = is_absent(database->path) ? CHARTFS_ERROR_NOT_FOUND
						 : CHARTFS_ERROR_CORRUPT;
		break;
	default:
		break;
	}
	return fail(&database->error, code, "%s: %s", database->path,
		    sqlite3_errmsg(database->connection));
}

/* SQLite's own handler soon sleeps for 100 ms at a time. */
static int wait_while_busy(void *data G_GNUC_UNUSED, int attempts)
{
	g_usleep(DATABASE_POLL);
	return attempts < DATABASE_POLLS;
}

struct database *database_open(const char *path, enum database_mode mode)
{
	struct database *database = g_new0(struct database, 1);
	bool writes = mode == DATABASE_CREATE || mode == DATABASE_PRIVATE;
	bool locks = mode == DATABASE_CREATE || mode == DATABASE_SHARED;

	database->path = g_strdup(path);
	if (!writes && is_absent(path)) {
		error_set(&database->error, CHARTFS_ERROR_NOT_FOUND,
			  "%s is missing", path);
		return database;
	}

	int flags = SQLITE_OPEN_NOMUTEX | (writes ? SQLITE_OPEN_CREATE : 0) |
		    (mode == DATABASE_FROZEN ? SQLITE_OPEN_READONLY
					     : SQLITE_OPEN_READWRITE);
	if (!note(database, sqlite3_open_v2(path, &database->connection, flags,
					    locks ? NULL : "unix-none")))
		return database;

	sqlite3_busy_handler(database->connection, wait_while_busy, NULL);
	if (mode == DATABASE_PRIVATE)
		database_run(database, "PRAGMA journal_mode = OFF;"
				       "PRAGMA synchronous = OFF");
	return database;
}

void database_close(struct database *database)
{
	if (!database)
		return;
	sqlite3_finalize(database->statement);
	sqlite3_close(database->connection);
	g_clear_error(&database->error);
	g_free(database->path);
	g_free(database);
}

bool database_check(const struct database *database, GError **error)
{
	if (database->error)
		g_propagate_error(error, g_error_copy(database->error));
	return !database->error;
}

void database_condemn(struct database *database, const char *why)
{
	if (!database->error)
		error_set(&database->error, CHARTFS_ERROR_CORRUPT, "%s: %s",
			  database->path, why);
}

void database_run(struct database *database, const char *sql)
{
	if (database->error)
		return;
	sqlite3_reset(database->statement);
	note(database,
	     sqlite3_exec(database->connection, sql, NULL, NULL, NULL));
}

static bool prepare(struct database *database, const char *sql)
{
	if (sql == database->sql)
		return note(database, sqlite3_reset(database->statement));

	sqlite3_finalize(database->statement);
	database->sql = sql;
	return note(database, sqlite3_prepare_v2(database->connection, sql, -1,
						 &database->statement, NULL));
}

void database_query(struct database *database, const char *sql,
		    const char *types, ...)
{
	if (database->error || !prepare(database, sql))
		return;

	sqlite3_stmt *statement = database->statement;
	int result = SQLITE_OK;
	va_list args;

	va_start(args, types);
	for (int i = 0; types[i] && result == SQLITE_OK; i++) {
		if (types[i] == 'i') {
			result = sqlite3_bind_int64(statement, i + 1,
						    va_arg(args, int64_t));
		} else if (types[i] == 's') {
			result = sqlite3_bind_text(statement, i + 1,
						   va_arg(args, const char *),
						   -1, SQLITE_STATIC);
		} else {
			const void *data = va_arg(args, const void *);
			result = sqlite3_bind_blob64(statement, i + 1, data,
						     va_arg(args, size_t),
						     SQLITE_STATIC);
		}
	}
	va_end(args);
	note(database, result);
}

bool database_step(struct database *database)
{
	if (database->error)
		return false;

	int result = sqlite3_step(database->statement);
	return note(database, result) && result == SQLITE_ROW;
}

const char *database_text(struct database *database, int column)
{
	const void *text = sqlite3_column_text(database->statement, column);

	return text ? text : "";
}

const void *database_blob(struct database *database, int column, size_t *size)
{
	const void *data = sqlite3_column_blob(database->statement, column);

	*size = sqlite3_column_bytes(database->statement, column);
	return data ? data : "";
}

int64_t database_integer(struct database *database, int column)
{
	return sqlite3_column_int64(database->statement, column);
}

void database_verify(struct database *database)
{
	database_query(database, "PRAGMA integrity_check(1)", "");
	if (database_step(database) &&
	    strcmp(database_text(database, 0), "ok") != 0)
		database_condemn(database, database_text(database, 0));
}
