#include "index/chart_db.h"

#include "base/error.h"
#include "base/log.h"
#include "base/version.h"
#include "index/sqlite.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#define CHART_DB_FILE "catalog.db"

/* Numbered by the cache's format, so it needs no version of its own. */
static const char schema[] =
	"CREATE TABLE IF NOT EXISTS charts (source, name, version, url,"
	" file_name, digest, stamp, gate, gate_scope, private, vouched,"
	" confirmed, seal, PRIMARY KEY (source, name, version)) WITHOUT ROWID;"
	"CREATE TABLE IF NOT EXISTS choices (source, name, wish, version,"
	" checked, stale, seal, PRIMARY KEY (source, name, wish)) "
	"WITHOUT ROWID";

#define BEGIN_WRITING "PRAGMA synchronous = NORMAL; BEGIN IMMEDIATE"

#define RECORD_COLUMNS                                                \
	"source, name, version, url, file_name, digest, stamp, gate," \
	" gate_scope, private, vouched, confirmed, charts.seal"
#define SELECTION_COLUMN 13
#define SELECT_ENTRIES \
	"SELECT " RECORD_COLUMNS ", wish, checked, stale, choices.seal "

struct record *record_copy(const struct record *record)
{
	struct record *copy = g_memdup2(record, sizeof(*record));

	copy->source = g_strdup(record->source);
	copy->name = g_strdup(record->name);
	copy->version = g_strdup(record->version);
	copy->url = g_strdup(record->url);
	copy->file_name = g_strdup(record->file_name);
	copy->advertised_digest = g_strdup(record->advertised_digest);
	copy->second_url = g_strdup(record->second_url);
	copy->second_scope = g_strdup(record->second_scope);
	return copy;
}

void record_free(struct record *record)
{
	if (!record)
		return;
	g_free(record->source);
	g_free(record->name);
	g_free(record->version);
	g_free(record->url);
	g_free(record->file_name);
	g_free(record->advertised_digest);
	g_free(record->second_url);
	g_free(record->second_scope);
	g_free(record);
}

static void selection_clear(void *data)
{
	struct cached_selection *selection = data;

	g_free((char *)selection->spec);
}

struct chart_db_entry *chart_db_entry_new(struct record *record)
{
	struct chart_db_entry *entry = g_new(struct chart_db_entry, 1);

	entry->record = record;
	entry->selections =
		g_array_new(false, false, sizeof(struct cached_selection));
	g_array_set_clear_func(entry->selections, selection_clear);
	return entry;
}

void chart_db_entry_add(struct chart_db_entry *entry,
			const struct cached_selection *selection)
{
	struct cached_selection copy = *selection;

	copy.spec = g_strdup(selection->spec);
	g_array_append_val(entry->selections, copy);
}

void chart_db_entry_free(struct chart_db_entry *entry)
{
	if (!entry)
		return;
	record_free(entry->record);
	g_array_unref(entry->selections);
	g_free(entry);
}

/* SQLite has no checksums, and a changed byte could name another chart. */
static struct digest_hex record_seal(const struct record *record)
{
	struct digest seal = cache_key(
		record->source, record->name, record->version, record->url,
		record->file_name, digest_hex(&record->digest).text,
		record->second_url, record->second_scope,
		record->is_private ? "private" : "public",
		record->digest_verified ? "vouched" : "unvouched", NULL);

	return digest_hex(&seal);
}

static struct digest_hex
selection_seal(const struct record *record,
	       const struct cached_selection *selection)
{
	struct digest seal = cache_key(record->source, record->name,
				       record->version, selection->spec, NULL);

	return digest_hex(&seal);
}

static void check_seal(struct database *database, int column, const char *seal)
{
	if (strcmp(database_text(database, column), seal) != 0)
		database_condemn(database, "a row does not match its seal");
}

static struct record *read_record(struct database *database)
{
	struct record *record = g_new0(struct record, 1);

	record->source = g_strdup(database_text(database, 0));
	record->name = g_strdup(database_text(database, 1));
	record->version = g_strdup(database_text(database, 2));
	record->url = g_strdup(database_text(database, 3));
	record->file_name = g_strdup(database_text(database, 4));
	digest_parse(database_text(database, 5), &record->digest, NULL);
	record->advertised_digest = g_strdup(database_text(database, 6));
	record->second_url = g_strdup(database_text(database, 7));
	record->second_scope = g_strdup(database_text(database, 8));
	record->is_private = database_integer(database, 9);
	record->digest_verified = database_integer(database, 10);
	record->confirmed = database_integer(database, 11);
	check_seal(database, 12, record_seal(record).text);
	return record;
}

static void read_selection(struct database *database,
			   const struct record *record,
			   struct cached_selection *selection)
{
	selection->checked = database_integer(database, SELECTION_COLUMN + 1);
	selection->stale = database_integer(database, SELECTION_COLUMN + 2);
	check_seal(database, SELECTION_COLUMN + 3,
		   selection_seal(record, selection).text);
}

static struct database *open_chart_db(const struct cache *cache,
				      enum database_mode mode)
{
	g_autofree char *path = cache_file(cache, AREA_CHART_DB, CHART_DB_FILE);

	return database_open(path, mode);
}

/* The whole directory goes, so that no journal outlives its database. */
bool chart_db_discard(const struct cache *cache, GError **error)
{
	g_autofree char *path = cache_file(cache, AREA_CHART_DB, NULL);

	return cache_discard(cache, path, error);
}

static bool discard_if_damaged(const struct cache *cache, const GError *error)
{
	if (!error_is(error, CHARTFS_ERROR_CORRUPT))
		return false;
	log_warning("discarding the damaged catalog: %s", error->message);
	return chart_db_discard(cache, NULL);
}

/* Whether what was read can be trusted. */
static bool end_load(const struct cache *cache, struct database *database)
{
	g_autoptr(GError) error = NULL;

	if (database_check(database, &error))
		return true;
	if (error_is(error, CHARTFS_ERROR_IO))
		log_warning("cannot read the catalog: %s", error->message);
	discard_if_damaged(cache, error);
	return false;
}

struct record *chart_db_recall(const struct cache *cache, const char *source,
			       const char *name,
			       struct cached_selection *selection)
{
	g_autoptr(database_t) database = open_chart_db(cache, DATABASE_SHARED);
	g_autoptr(record_t) record = NULL;

	database_query(database,
		       SELECT_ENTRIES
		       "FROM choices JOIN charts USING (source, name, version) "
		       "WHERE source = ? AND name = ? AND wish = ?",
		       "sss", source, name, selection->spec);
	if (database_step(database)) {
		record = read_record(database);
		read_selection(database, record, selection);
	}
	return end_load(cache, database) ? g_steal_pointer(&record) : NULL;
}

struct record *chart_db_find(const struct cache *cache, const char *source,
			     const char *name, const char *version)
{
	g_autoptr(database_t) database = open_chart_db(cache, DATABASE_SHARED);

	database_query(database,
		       "SELECT " RECORD_COLUMNS " FROM charts "
		       "WHERE source = ? AND name = ? AND version = ?",
		       "sss", source, name, version);
	g_autoptr(record_t) record =
		database_step(database) ? read_record(database) : NULL;
	return end_load(cache, database) ? g_steal_pointer(&record) : NULL;
}

GPtrArray *chart_db_versions(const struct cache *cache, const char *source,
			     const char *name)
{
	g_autoptr(database_t) database = open_chart_db(cache, DATABASE_SHARED);
	GPtrArray *records =
		g_ptr_array_new_with_free_func((GDestroyNotify)record_free);

	database_query(database,
		       "SELECT " RECORD_COLUMNS " FROM charts "
		       "WHERE source = ? AND name = ?",
		       "ss", source, name);
	while (database_step(database))
		g_ptr_array_add(records, read_record(database));
	if (!end_load(cache, database))
		g_ptr_array_set_size(records, 0);
	return records;
}

static int compare_entries(const void *a, const void *b)
{
	const struct record *x = (*(struct chart_db_entry *const *)a)->record;
	const struct record *y = (*(struct chart_db_entry *const *)b)->record;
	int order = strcmp(x->url, y->url);

	if (order == 0)
		order = strcmp(x->name, y->name);
	return order != 0 ? order : version_compare(x->version, y->version);
}

/* Rows of one record follow each other, one for each of its choices. */
static void read_entry(struct database *database, GPtrArray *entries)
{
	g_autoptr(record_t) record = read_record(database);
	struct chart_db_entry *entry =
		entries->len ? entries->pdata[entries->len - 1] : NULL;

	if (!entry || strcmp(record_seal(entry->record).text,
			     record_seal(record).text) != 0) {
		entry = chart_db_entry_new(g_steal_pointer(&record));
		g_ptr_array_add(entries, entry);
	}

	struct cached_selection selection = {
		.spec = database_text(database, SELECTION_COLUMN)
	};
	if (*selection.spec) {
		read_selection(database, entry->record, &selection);
		chart_db_entry_add(entry, &selection);
	}
}

/* Like database_check(), but a catalog need not exist. */
static bool check_unless_absent(const struct database *database, GError **error)
{
	GError *cause = NULL;

	if (database_check(database, &cause) ||
	    error_is(cause, CHARTFS_ERROR_NOT_FOUND)) {
		g_clear_error(&cause);
		return true;
	}
	g_propagate_error(error, cause);
	return false;
}

GPtrArray *chart_db_list(const struct cache *cache, GError **error)
{
	g_autoptr(database_t) database = open_chart_db(cache, DATABASE_SHARED);
	g_autoptr(GPtrArray) entries = g_ptr_array_new_with_free_func(
		(GDestroyNotify)chart_db_entry_free);

	database_query(database,
		       SELECT_ENTRIES "FROM charts LEFT JOIN choices "
				      "USING (source, name, version) "
				      "ORDER BY source, name, version",
		       "");
	while (database_step(database))
		read_entry(database, entries);
	if (!check_unless_absent(database, error))
		return NULL;

	g_ptr_array_sort(entries, compare_entries);
	return g_steal_pointer(&entries);
}

bool chart_db_verify(const struct cache *cache, GError **error)
{
	g_autoptr(GPtrArray) entries = chart_db_list(cache, error);
	if (!entries)
		return false;

	g_autoptr(database_t) database = open_chart_db(cache, DATABASE_SHARED);
	database_verify(database);
	return check_unless_absent(database, error);
}

typedef void chart_db_change(struct database *database, const void *data);

static bool commit(const struct cache *cache, chart_db_change *change,
		   const void *data, GError **error)
{
	if (!cache_prepare(cache, error))
		return false;

	g_autoptr(database_t) database = open_chart_db(cache, DATABASE_CREATE);
	database_run(database, BEGIN_WRITING);
	database_run(database, schema);
	change(database, data);
	database_run(database, "COMMIT");
	return database_check(database, error);
}

static bool change_chart_db(const struct cache *cache, chart_db_change *change,
			    const void *data, GError **error)
{
	g_autoptr(GError) cause = NULL;

	if (commit(cache, change, data, &cause))
		return true;
	if (discard_if_damaged(cache, cause))
		return commit(cache, change, data, error);
	g_propagate_error(error, g_steal_pointer(&cause));
	return false;
}

static void put_record(struct database *database, const struct record *record)
{
	struct digest_hex digest = digest_hex(&record->digest);
	struct digest_hex seal = record_seal(record);

	database_query(
		database,
		"REPLACE INTO charts "
		"VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
		"sssssssssiiis", record->source, record->name, record->version,
		record->url, record->file_name, digest.text,
		record->advertised_digest, record->second_url,
		record->second_scope, (int64_t)record->is_private,
		(int64_t)record->digest_verified, record->confirmed, seal.text);
	database_step(database);
}

static void put_selection(struct database *database,
			  const struct record *record,
			  const struct cached_selection *selection)
{
	struct digest_hex seal = selection_seal(record, selection);

	database_query(database,
		       "REPLACE INTO choices VALUES (?, ?, ?, ?, ?, ?, ?)",
		       "ssssiis", record->source, record->name, selection->spec,
		       record->version, selection->checked,
		       (int64_t)selection->stale, seal.text);
	database_step(database);
}

static void put_entries(struct database *database, const void *data)
{
	const GPtrArray *entries = data;

	for (unsigned i = 0; i < entries->len; i++) {
		const struct chart_db_entry *entry = entries->pdata[i];

		put_record(database, entry->record);
		for (unsigned j = 0; j < entry->selections->len; j++)
			put_selection(database, entry->record,
				      &g_array_index(entry->selections,
						     struct cached_selection,
						     j));
	}
}

bool chart_db_put_all(const struct cache *cache, const GPtrArray *entries,
		      GError **error)
{
	return change_chart_db(cache, put_entries, entries, error);
}

bool chart_db_put(const struct cache *cache, const struct record *record,
		  const struct cached_selection *selection, GError **error)
{
	g_autoptr(GPtrArray) entries = g_ptr_array_new_with_free_func(
		(GDestroyNotify)chart_db_entry_free);
	struct chart_db_entry *entry = chart_db_entry_new(record_copy(record));

	chart_db_entry_add(entry, selection);
	g_ptr_array_add(entries, entry);
	return chart_db_put_all(cache, entries, error);
}

void chart_db_put_selection(const struct cache *cache,
			    const struct record *record,
			    const struct cached_selection *selection)
{
	g_autoptr(database_t) database = open_chart_db(cache, DATABASE_SHARED);

	database_run(database, BEGIN_WRITING);
	put_selection(database, record, selection);
	database_run(database, "COMMIT");
}

bool chart_db_renew(const struct cache *cache, const struct record *record,
		    const struct cached_selection *selection, int64_t since)
{
	g_autoptr(database_t) database = open_chart_db(cache, DATABASE_SHARED);

	database_run(database, BEGIN_WRITING);
	database_query(database,
		       "UPDATE choices SET checked = ?, stale = ? "
		       "WHERE source = ? AND name = ? AND wish = ? "
		       "AND checked = ? RETURNING 1",
		       "iisssi", selection->checked, (int64_t)selection->stale,
		       record->source, record->name, selection->spec, since);
	bool changed = database_step(database);
	database_run(database, "COMMIT");
	return changed && database_check(database, NULL);
}

static void remove_records(struct database *database, const void *data)
{
	const GPtrArray *records = data;

	for (unsigned i = 0; i < records->len; i++) {
		const struct record *record = records->pdata[i];

		database_query(database,
			       "DELETE FROM charts "
			       "WHERE source = ? AND name = ? AND version = ?",
			       "sss", record->source, record->name,
			       record->version);
		database_step(database);
	}
	database_run(database,
		     "DELETE FROM choices WHERE NOT EXISTS (SELECT 1 FROM "
		     "charts WHERE (source, name, version) = "
		     "(choices.source, choices.name, choices.version))");
}

bool chart_db_remove(const struct cache *cache, const GPtrArray *records,
		     GError **error)
{
	return change_chart_db(cache, remove_records, records, error);
}

/*
 * An archive is stored before its record is, so one that is missing while we
 * hold the write lock is not merely on its way.
 */
static void remove_hollow_records(struct database *database, const void *data)
{
	const struct cache *cache = data;
	g_autoptr(GPtrArray) hollow =
		g_ptr_array_new_with_free_func((GDestroyNotify)record_free);

	database_query(database, "SELECT " RECORD_COLUMNS " FROM charts", "");
	while (database_step(database)) {
		g_autofree char *path = cache_file(cache, AREA_BLOBS,
						   database_text(database, 5));
		if (access(path, F_OK) != 0 && errno == ENOENT)
			g_ptr_array_add(hollow, read_record(database));
	}
	remove_records(database, hollow);
}

bool chart_db_prune(const struct cache *cache, GError **error)
{
	return change_chart_db(cache, remove_hollow_records, cache, error);
}
