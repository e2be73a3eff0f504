#include "index/sqlite.h"

#include "base/error.h"
#include "base/timing.h"

#include <errno.h>
#include <sqlite3.h>
#include <string.h>
#include <sys/stat.h>

struct sqlite {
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

static bool check_result(struct sqlite *db, int result)
{
	enum error_code code = CHARTFS_ERROR_IO;

	switch (result) {
	case SQLITE_OK:
	case SQLITE_ROW:
	case SQLITE_DONE:
		return true;
	case SQLITE_CORRUPT:
	case SQLITE_NOTADB:
	case SQLITE_ERROR: /* the schema is not the one that we wrote */
		/* Rolling back its first transaction leaves a file empty. */
		code = is_absent(db->path) ? CHARTFS_ERROR_NOT_FOUND
					   : CHARTFS_ERROR_CORRUPT;
		break;
	default:
		break;
	}
	return fail(&db->error, code, "%s: %s", db->path,
		    sqlite3_errmsg(db->connection));
}

/* SQLite's own busy handler soon sleeps for 100 ms at a time. */
static int wait_while_busy(void *data G_GNUC_UNUSED, int attempts)
{
	g_usleep(DATABASE_POLL);
	return attempts < DATABASE_POLLS;
}

struct sqlite *sqlite_open(const char *path, enum sqlite_mode mode)
{
	struct sqlite *db = g_new0(struct sqlite, 1);
	bool writes = mode == DB_CREATE || mode == DB_PRIVATE;
	bool locks = mode == DB_CREATE || mode == DB_SHARED;

	db->path = g_strdup(path);
	if (!writes && is_absent(path)) {
		error_set(&db->error, CHARTFS_ERROR_NOT_FOUND, "%s is missing",
			  path);
		return db;
	}

	int flags = SQLITE_OPEN_NOMUTEX | (writes ? SQLITE_OPEN_CREATE : 0) |
		    (mode == DB_IMMUTABLE ? SQLITE_OPEN_READONLY
					  : SQLITE_OPEN_READWRITE);
	if (!check_result(db, sqlite3_open_v2(path, &db->connection, flags,
					      locks ? NULL : "unix-none")))
		return db;

	sqlite3_busy_handler(db->connection, wait_while_busy, NULL);
	if (mode == DB_PRIVATE)
		sqlite_run(db, "PRAGMA journal_mode = OFF;"
			       "PRAGMA synchronous = OFF");
	return db;
}

void sqlite_close(struct sqlite *db)
{
	if (!db)
		return;
	sqlite3_finalize(db->statement);
	sqlite3_close(db->connection);
	g_clear_error(&db->error);
	g_free(db->path);
	g_free(db);
}

bool sqlite_check(const struct sqlite *db, GError **error)
{
	if (db->error)
		g_propagate_error(error, g_error_copy(db->error));
	return !db->error;
}

void sqlite_set_corrupt(struct sqlite *db, const char *why)
{
	if (!db->error)
		error_set(&db->error, CHARTFS_ERROR_CORRUPT, "%s: %s", db->path,
			  why);
}

/* SQLite has no checksums, and a changed byte could name another chart. */
void sqlite_expect_checksum(struct sqlite *db, int column,
			    const struct digest *expected)
{
	if (!g_str_equal(sqlite_text(db, column), digest_hex(expected).text))
		sqlite_set_corrupt(db, "a row does not match its seal");
}

void sqlite_run(struct sqlite *db, const char *sql)
{
	if (db->error)
		return;
	sqlite3_reset(db->statement);
	check_result(db, sqlite3_exec(db->connection, sql, NULL, NULL, NULL));
}

static bool prepare(struct sqlite *db, const char *sql)
{
	if (sql == db->sql)
		return check_result(db, sqlite3_reset(db->statement));

	sqlite3_finalize(db->statement);
	db->sql = sql;
	return check_result(db, sqlite3_prepare_v2(db->connection, sql, -1,
						   &db->statement, NULL));
}

void sqlite_query(struct sqlite *db, const char *sql, const char *types, ...)
{
	if (db->error || !prepare(db, sql))
		return;

	sqlite3_stmt *statement = db->statement;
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
	check_result(db, result);
}

bool sqlite_step(struct sqlite *db)
{
	if (db->error)
		return false;

	int result = sqlite3_step(db->statement);
	return check_result(db, result) && result == SQLITE_ROW;
}

const char *sqlite_text(struct sqlite *db, int column)
{
	const void *text = sqlite3_column_text(db->statement, column);

	return text ? text : "";
}

const void *sqlite_blob(struct sqlite *db, int column, size_t *size)
{
	const void *data = sqlite3_column_blob(db->statement, column);

	*size = sqlite3_column_bytes(db->statement, column);
	return data ? data : "";
}

int64_t sqlite_integer(struct sqlite *db, int column)
{
	return sqlite3_column_int64(db->statement, column);
}

void sqlite_verify(struct sqlite *db)
{
	sqlite_query(db, "PRAGMA integrity_check(1)", "");
	if (sqlite_step(db) && strcmp(sqlite_text(db, 0), "ok") != 0)
		sqlite_set_corrupt(db, sqlite_text(db, 0));
}
