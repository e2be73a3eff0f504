#include "index/chart_db.h"

#include "base/error.h"
#include "base/log.h"
#include "base/version.h"
#include "index/sqlite.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#define CHART_DB_FILE "catalog.db"

/*
 * The cache's format number covers this schema, so its names cannot change. In
 * the code, "stamp" is advertised_digest, "gate" is second_url, "vouched" is
 * digest_verified, "seal" is a checksum, a "choice" is a cached selection and a
 * "wish" is its version spec.
 */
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

static struct digest record_checksum(const struct record *record)
{
	return cache_key(
		record->source, record->name, record->version, record->url,
		record->file_name, digest_hex(&record->digest).text,
		record->second_url, record->second_scope,
		record->is_private ? "private" : "public",
		record->digest_verified ? "vouched" : "unvouched", NULL);
}

static struct digest selection_checksum(const struct record *record,
					const char *spec)
{
	return cache_key(record->source, record->name, record->version, spec,
			 NULL);
}

static struct record *read_record(struct sqlite *db)
{
	struct record *record = g_new0(struct record, 1);

	record->source = g_strdup(sqlite_text(db, 0));
	record->name = g_strdup(sqlite_text(db, 1));
	record->version = g_strdup(sqlite_text(db, 2));
	record->url = g_strdup(sqlite_text(db, 3));
	record->file_name = g_strdup(sqlite_text(db, 4));
	digest_parse(sqlite_text(db, 5), &record->digest, NULL);
	record->advertised_digest = g_strdup(sqlite_text(db, 6));
	record->second_url = g_strdup(sqlite_text(db, 7));
	record->second_scope = g_strdup(sqlite_text(db, 8));
	record->is_private = sqlite_integer(db, 9);
	record->digest_verified = sqlite_integer(db, 10);
	record->confirmed = sqlite_integer(db, 11);

	struct digest checksum = record_checksum(record);
	sqlite_expect_checksum(db, 12, &checksum);
	return record;
}

static void read_selection(struct sqlite *db, const struct record *record,
			   struct cached_selection *selection)
{
	struct digest checksum = selection_checksum(record, selection->spec);

	selection->checked = sqlite_integer(db, SELECTION_COLUMN + 1);
	selection->stale = sqlite_integer(db, SELECTION_COLUMN + 2);
	sqlite_expect_checksum(db, SELECTION_COLUMN + 3, &checksum);
}

static struct sqlite *open_chart_db(const struct cache *cache,
				    enum sqlite_mode mode)
{
	g_autofree char *path = cache_file(cache, AREA_CHART_DB, CHART_DB_FILE);

	return sqlite_open(path, mode);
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

/* Returns whether what was read can be trusted. Discards a damaged file. */
static bool finish_read(const struct cache *cache, struct sqlite *db)
{
	g_autoptr(GError) error = NULL;

	if (sqlite_check(db, &error))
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
	g_autoptr(sqlite_t) db = open_chart_db(cache, DB_SHARED);
	g_autoptr(record_t) record = NULL;

	sqlite_query(db,
		     SELECT_ENTRIES
		     "FROM choices JOIN charts USING (source, name, version) "
		     "WHERE source = ? AND name = ? AND wish = ?",
		     "sss", source, name, selection->spec);
	if (sqlite_step(db)) {
		record = read_record(db);
		read_selection(db, record, selection);
	}
	return finish_read(cache, db) ? g_steal_pointer(&record) : NULL;
}

struct record *chart_db_find(const struct cache *cache, const char *source,
			     const char *name, const char *version)
{
	g_autoptr(sqlite_t) db = open_chart_db(cache, DB_SHARED);

	sqlite_query(db,
		     "SELECT " RECORD_COLUMNS " FROM charts "
		     "WHERE source = ? AND name = ? AND version = ?",
		     "sss", source, name, version);
	g_autoptr(record_t) record = sqlite_step(db) ? read_record(db) : NULL;
	return finish_read(cache, db) ? g_steal_pointer(&record) : NULL;
}

GPtrArray *chart_db_versions(const struct cache *cache, const char *source,
			     const char *name)
{
	g_autoptr(sqlite_t) db = open_chart_db(cache, DB_SHARED);
	GPtrArray *records =
		g_ptr_array_new_with_free_func((GDestroyNotify)record_free);

	sqlite_query(db,
		     "SELECT " RECORD_COLUMNS " FROM charts "
		     "WHERE source = ? AND name = ?",
		     "ss", source, name);
	while (sqlite_step(db))
		g_ptr_array_add(records, read_record(db));
	if (!finish_read(cache, db))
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

static bool is_same_version(const struct record *a, const struct record *b)
{
	return g_str_equal(a->source, b->source) &&
	       g_str_equal(a->name, b->name) &&
	       g_str_equal(a->version, b->version);
}

/* The query gives a record once for each of its selections, in a run. */
static void read_entry(struct sqlite *db, GPtrArray *entries)
{
	g_autoptr(record_t) record = read_record(db);
	struct chart_db_entry *entry =
		entries->len ? entries->pdata[entries->len - 1] : NULL;

	if (!entry || !is_same_version(entry->record, record)) {
		entry = chart_db_entry_new(g_steal_pointer(&record));
		g_ptr_array_add(entries, entry);
	}

	struct cached_selection selection = { .spec = sqlite_text(
						      db, SELECTION_COLUMN) };
	if (*selection.spec) {
		read_selection(db, entry->record, &selection);
		chart_db_entry_add(entry, &selection);
	}
}

/* Like sqlite_check(), but a missing database counts as an empty one. */
static bool check_unless_absent(const struct sqlite *db, GError **error)
{
	g_autoptr(GError) cause = NULL;

	sqlite_check(db, &cause);
	return error_is(cause, CHARTFS_ERROR_NOT_FOUND) ||
	       sqlite_check(db, error);
}

GPtrArray *chart_db_list(const struct cache *cache, GError **error)
{
	g_autoptr(sqlite_t) db = open_chart_db(cache, DB_SHARED);
	g_autoptr(GPtrArray) entries = g_ptr_array_new_with_free_func(
		(GDestroyNotify)chart_db_entry_free);

	sqlite_query(db,
		     SELECT_ENTRIES "FROM charts LEFT JOIN choices "
				    "USING (source, name, version) "
				    "ORDER BY source, name, version",
		     "");
	while (sqlite_step(db))
		read_entry(db, entries);
	if (!check_unless_absent(db, error))
		return NULL;

	g_ptr_array_sort(entries, compare_entries);
	return g_steal_pointer(&entries);
}

bool chart_db_verify(const struct cache *cache, GError **error)
{
	g_autoptr(GPtrArray) entries = chart_db_list(cache, error);
	if (!entries)
		return false;

	g_autoptr(sqlite_t) db = open_chart_db(cache, DB_SHARED);
	sqlite_verify(db);
	return check_unless_absent(db, error);
}

typedef void chart_db_change(struct sqlite *db, const void *data);

static bool commit(const struct cache *cache, chart_db_change *change,
		   const void *data, GError **error)
{
	if (!cache_prepare(cache, error))
		return false;

	g_autoptr(sqlite_t) db = open_chart_db(cache, DB_CREATE);
	sqlite_run(db, BEGIN_WRITING);
	sqlite_run(db, schema);
	change(db, data);
	sqlite_run(db, "COMMIT");
	return sqlite_check(db, error);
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

static void put_record(struct sqlite *db, const struct record *record)
{
	struct digest checksum = record_checksum(record);

	sqlite_change(db,
		      "REPLACE INTO charts "
		      "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
		      "sssssssssiiis", record->source, record->name,
		      record->version, record->url, record->file_name,
		      digest_hex(&record->digest).text,
		      record->advertised_digest, record->second_url,
		      record->second_scope, (int64_t)record->is_private,
		      (int64_t)record->digest_verified, record->confirmed,
		      digest_hex(&checksum).text);
}

static void put_selection(struct sqlite *db, const struct record *record,
			  const struct cached_selection *selection)
{
	struct digest checksum = selection_checksum(record, selection->spec);

	sqlite_change(db, "REPLACE INTO choices VALUES (?, ?, ?, ?, ?, ?, ?)",
		      "ssssiis", record->source, record->name, selection->spec,
		      record->version, selection->checked,
		      (int64_t)selection->stale, digest_hex(&checksum).text);
}

static void put_entries(struct sqlite *db, const void *data)
{
	const GPtrArray *entries = data;

	for (unsigned i = 0; i < entries->len; i++) {
		const struct chart_db_entry *entry = entries->pdata[i];

		put_record(db, entry->record);
		for (unsigned j = 0; j < entry->selections->len; j++)
			put_selection(db, entry->record,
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
	g_autoptr(sqlite_t) db = open_chart_db(cache, DB_SHARED);

	sqlite_run(db, BEGIN_WRITING);
	put_selection(db, record, selection);
	sqlite_run(db, "COMMIT");
}

bool chart_db_renew(const struct cache *cache, const struct record *record,
		    const struct cached_selection *selection, int64_t since)
{
	g_autoptr(sqlite_t) db = open_chart_db(cache, DB_SHARED);

	sqlite_run(db, BEGIN_WRITING);
	sqlite_query(db,
		     "UPDATE choices SET checked = ?, stale = ? "
		     "WHERE source = ? AND name = ? AND wish = ? "
		     "AND checked = ? RETURNING 1",
		     "iisssi", selection->checked, (int64_t)selection->stale,
		     record->source, record->name, selection->spec, since);
	bool changed = sqlite_step(db);
	sqlite_run(db, "COMMIT");
	return changed && sqlite_check(db, NULL);
}

static void remove_records(struct sqlite *db, const void *data)
{
	const GPtrArray *records = data;

	for (unsigned i = 0; i < records->len; i++) {
		const struct record *record = records->pdata[i];

		sqlite_change(db,
			      "DELETE FROM charts "
			      "WHERE source = ? AND name = ? AND version = ?",
			      "sss", record->source, record->name,
			      record->version);
	}
	sqlite_run(db, "DELETE FROM choices WHERE NOT EXISTS (SELECT 1 FROM "
		       "charts WHERE (source, name, version) = "
		       "(choices.source, choices.name, choices.version))");
}

bool chart_db_remove(const struct cache *cache, const GPtrArray *records,
		     GError **error)
{
	return change_chart_db(cache, remove_records, records, error);
}

/*
 * An archive is stored before its record. So if a record has no archive while
 * we hold the write lock, the archive was deleted and is not about to arrive.
 */
static void remove_orphans(struct sqlite *db, const void *data)
{
	const struct cache *cache = data;
	g_autoptr(GPtrArray) orphans =
		g_ptr_array_new_with_free_func((GDestroyNotify)record_free);

	sqlite_query(db, "SELECT " RECORD_COLUMNS " FROM charts", "");
	while (sqlite_step(db)) {
		g_autofree char *path =
			cache_file(cache, AREA_BLOBS, sqlite_text(db, 5));
		if (access(path, F_OK) != 0 && errno == ENOENT)
			g_ptr_array_add(orphans, read_record(db));
	}
	remove_records(db, orphans);
}

bool chart_db_prune(const struct cache *cache, GError **error)
{
	return change_chart_db(cache, remove_orphans, cache, error);
}
