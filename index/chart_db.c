#include "index/chart_db.h"

#include "base/error.h"
#include "base/log.h"
#include "base/version.h"
#include "index/entries.h"
#include "index/sqlite.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#define CATALOG_FILE "catalog.db"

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
#define CHOICE_COLUMN 13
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
	copy->stamp = g_strdup(record->stamp);
	copy->gate = g_strdup(record->gate);
	copy->gate_scope = g_strdup(record->gate_scope);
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
	g_free(record->stamp);
	g_free(record->gate);
	g_free(record->gate_scope);
	g_free(record);
}

static void choice_clear(void *data)
{
	struct choice *choice = data;

	g_free((char *)choice->wish);
}

struct catalog_entry *catalog_entry_new(struct record *record)
{
	struct catalog_entry *entry = g_new(struct catalog_entry, 1);

	entry->record = record;
	entry->choices = g_array_new(false, false, sizeof(struct choice));
	g_array_set_clear_func(entry->choices, choice_clear);
	return entry;
}

void catalog_entry_add(struct catalog_entry *entry, const struct choice *choice)
{
	struct choice copy = *choice;

	copy.wish = g_strdup(choice->wish);
	g_array_append_val(entry->choices, copy);
}

void catalog_entry_free(struct catalog_entry *entry)
{
	if (!entry)
		return;
	record_free(entry->record);
	g_array_unref(entry->choices);
	g_free(entry);
}

/* SQLite has no checksums, and a changed byte could name another chart. */
static struct digest_hex record_seal(const struct record *record)
{
	struct digest seal = cache_key(
		record->source, record->name, record->version, record->url,
		record->file_name, digest_hex(&record->digest).text,
		record->gate, record->gate_scope,
		record->is_private ? "private" : "public",
		record->vouched ? "vouched" : "unvouched", NULL);

	return digest_hex(&seal);
}

static struct digest_hex choice_seal(const struct record *record,
				     const struct choice *choice)
{
	struct digest seal = cache_key(record->source, record->name,
				       record->version, choice->wish, NULL);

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
	record->stamp = g_strdup(database_text(database, 6));
	record->gate = g_strdup(database_text(database, 7));
	record->gate_scope = g_strdup(database_text(database, 8));
	record->is_private = database_integer(database, 9);
	record->vouched = database_integer(database, 10);
	record->confirmed = database_integer(database, 11);
	check_seal(database, 12, record_seal(record).text);
	return record;
}

static void read_choice(struct database *database, const struct record *record,
			struct choice *choice)
{
	choice->checked = database_integer(database, CHOICE_COLUMN + 1);
	choice->stale = database_integer(database, CHOICE_COLUMN + 2);
	check_seal(database, CHOICE_COLUMN + 3,
		   choice_seal(record, choice).text);
}

static struct database *open_catalog(const struct cache *cache,
				     enum database_mode mode)
{
	g_autofree char *path = cache_file(cache, AREA_CATALOG, CATALOG_FILE);

	return database_open(path, mode);
}

/* The whole directory goes, so that no journal outlives its database. */
bool catalog_discard(const struct cache *cache, GError **error)
{
	g_autofree char *path = cache_file(cache, AREA_CATALOG, NULL);

	return files_discard(cache, path, error);
}

static bool discard_if_damaged(const struct cache *cache, const GError *error)
{
	if (!error_is(error, CHARTFS_ERROR_CORRUPT))
		return false;
	log_warning("discarding the damaged catalog: %s", error->message);
	return catalog_discard(cache, NULL);
}

/* Whether what was read can be trusted. */
static bool end_reading(const struct cache *cache, struct database *database)
{
	g_autoptr(GError) error = NULL;

	if (database_check(database, &error))
		return true;
	if (error_is(error, CHARTFS_ERROR_IO))
		log_warning("cannot read the catalog: %s", error->message);
	discard_if_damaged(cache, error);
	return false;
}

struct record *catalog_recall(const struct cache *cache, const char *source,
			      const char *name, struct choice *choice)
{
	g_autoptr(database_t) database = open_catalog(cache, DATABASE_SHARED);
	g_autoptr(record_t) record = NULL;

	database_query(database,
		       SELECT_ENTRIES
		       "FROM choices JOIN charts USING (source, name, version) "
		       "WHERE source = ? AND name = ? AND wish = ?",
		       "sss", source, name, choice->wish);
	if (database_step(database)) {
		record = read_record(database);
		read_choice(database, record, choice);
	}
	return end_reading(cache, database) ? g_steal_pointer(&record) : NULL;
}

struct record *catalog_find(const struct cache *cache, const char *source,
			    const char *name, const char *version)
{
	g_autoptr(database_t) database = open_catalog(cache, DATABASE_SHARED);

	database_query(database,
		       "SELECT " RECORD_COLUMNS " FROM charts "
		       "WHERE source = ? AND name = ? AND version = ?",
		       "sss", source, name, version);
	g_autoptr(record_t) record =
		database_step(database) ? read_record(database) : NULL;
	return end_reading(cache, database) ? g_steal_pointer(&record) : NULL;
}

GPtrArray *catalog_versions(const struct cache *cache, const char *source,
			    const char *name)
{
	g_autoptr(database_t) database = open_catalog(cache, DATABASE_SHARED);
	GPtrArray *records =
		g_ptr_array_new_with_free_func((GDestroyNotify)record_free);

	database_query(database,
		       "SELECT " RECORD_COLUMNS " FROM charts "
		       "WHERE source = ? AND name = ?",
		       "ss", source, name);
	while (database_step(database))
		g_ptr_array_add(records, read_record(database));
	if (!end_reading(cache, database))
		g_ptr_array_set_size(records, 0);
	return records;
}

static int compare_entries(const void *a, const void *b)
{
	const struct record *x = (*(struct catalog_entry *const *)a)->record;
	const struct record *y = (*(struct catalog_entry *const *)b)->record;
	int order = strcmp(x->url, y->url);

	if (order == 0)
		order = strcmp(x->name, y->name);
	return order != 0 ? order : version_compare(x->version, y->version);
}

/* Rows of one record follow each other, one for each of its choices. */
static void read_entry(struct database *database, GPtrArray *entries)
{
	g_autoptr(record_t) record = read_record(database);
	struct catalog_entry *entry =
		entries->len ? entries->pdata[entries->len - 1] : NULL;

	if (!entry || strcmp(record_seal(entry->record).text,
			     record_seal(record).text) != 0) {
		entry = catalog_entry_new(g_steal_pointer(&record));
		g_ptr_array_add(entries, entry);
	}

	struct choice choice = { .wish = database_text(database,
						       CHOICE_COLUMN) };
	if (*choice.wish) {
		read_choice(database, entry->record, &choice);
		catalog_entry_add(entry, &choice);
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

GPtrArray *catalog_list(const struct cache *cache, GError **error)
{
	g_autoptr(database_t) database = open_catalog(cache, DATABASE_SHARED);
	g_autoptr(GPtrArray) entries = g_ptr_array_new_with_free_func(
		(GDestroyNotify)catalog_entry_free);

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

bool catalog_verify(const struct cache *cache, GError **error)
{
	g_autoptr(GPtrArray) entries = catalog_list(cache, error);
	if (!entries)
		return false;

	g_autoptr(database_t) database = open_catalog(cache, DATABASE_SHARED);
	database_verify(database);
	return check_unless_absent(database, error);
}

typedef void catalog_change(struct database *database, const void *data);

static bool commit(const struct cache *cache, catalog_change *change,
		   const void *data, GError **error)
{
	if (!cache_prepare(cache, error))
		return false;

	g_autoptr(database_t) database = open_catalog(cache, DATABASE_CREATE);
	database_run(database, BEGIN_WRITING);
	database_run(database, schema);
	change(database, data);
	database_run(database, "COMMIT");
	return database_check(database, error);
}

static bool change_catalog(const struct cache *cache, catalog_change *change,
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

	database_query(database,
		       "REPLACE INTO charts "
		       "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
		       "sssssssssiiis", record->source, record->name,
		       record->version, record->url, record->file_name,
		       digest.text, record->stamp, record->gate,
		       record->gate_scope, (int64_t)record->is_private,
		       (int64_t)record->vouched, record->confirmed, seal.text);
	database_step(database);
}

static void put_choice(struct database *database, const struct record *record,
		       const struct choice *choice)
{
	struct digest_hex seal = choice_seal(record, choice);

	database_query(database,
		       "REPLACE INTO choices VALUES (?, ?, ?, ?, ?, ?, ?)",
		       "ssssiis", record->source, record->name, choice->wish,
		       record->version, choice->checked, (int64_t)choice->stale,
		       seal.text);
	database_step(database);
}

static void put_entries(struct database *database, const void *data)
{
	const GPtrArray *entries = data;

	for (unsigned i = 0; i < entries->len; i++) {
		const struct catalog_entry *entry = entries->pdata[i];

		put_record(database, entry->record);
		for (unsigned j = 0; j < entry->choices->len; j++)
			put_choice(database, entry->record,
				   &g_array_index(entry->choices, struct choice,
						  j));
	}
}

bool catalog_put_all(const struct cache *cache, const GPtrArray *entries,
		     GError **error)
{
	return change_catalog(cache, put_entries, entries, error);
}

bool catalog_put(const struct cache *cache, const struct record *record,
		 const struct choice *choice, GError **error)
{
	g_autoptr(GPtrArray) entries = g_ptr_array_new_with_free_func(
		(GDestroyNotify)catalog_entry_free);
	struct catalog_entry *entry = catalog_entry_new(record_copy(record));

	catalog_entry_add(entry, choice);
	g_ptr_array_add(entries, entry);
	return catalog_put_all(cache, entries, error);
}

void catalog_put_choice(const struct cache *cache, const struct record *record,
			const struct choice *choice)
{
	g_autoptr(database_t) database = open_catalog(cache, DATABASE_SHARED);

	database_run(database, BEGIN_WRITING);
	put_choice(database, record, choice);
	database_run(database, "COMMIT");
}

bool catalog_renew(const struct cache *cache, const struct record *record,
		   const struct choice *choice, int64_t since)
{
	g_autoptr(database_t) database = open_catalog(cache, DATABASE_SHARED);

	database_run(database, BEGIN_WRITING);
	database_query(database,
		       "UPDATE choices SET checked = ?, stale = ? "
		       "WHERE source = ? AND name = ? AND wish = ? "
		       "AND checked = ? RETURNING 1",
		       "iisssi", choice->checked, (int64_t)choice->stale,
		       record->source, record->name, choice->wish, since);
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

bool catalog_remove(const struct cache *cache, const GPtrArray *records,
		    GError **error)
{
	return change_catalog(cache, remove_records, records, error);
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

bool catalog_prune(const struct cache *cache, GError **error)
{
	return change_catalog(cache, remove_hollow_records, cache, error);
}
