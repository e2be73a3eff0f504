#include "index/repo_index.h"

#include "base/error.h"
#include "base/log.h"
#include "index/entries.h"
#include "index/sqlite.h"
#include "index/temp_file.h"

#include <fcntl.h>
#include <string.h>

static const char schema[] =
	"BEGIN;"
	"CREATE TABLE about (source TEXT, etag TEXT, last_modified TEXT);"
	"CREATE TABLE charts (name TEXT PRIMARY KEY, seal TEXT, offers BLOB)";

struct offers_writer {
	const struct cache *cache;
	struct draft *draft;
	struct database *database; /* NULL if there is no draft */
	GError *error;		   /* why not */
};

struct offers *offers_new(void)
{
	struct offers *offers = g_new0(struct offers, 1);

	offers->packed = g_string_new(NULL);
	return offers;
}

void offers_add(struct offers *offers, const struct offer *offer)
{
	const char *fields[] = { offer->version, offer->url, offer->digest };

	for (size_t i = 0; i < G_N_ELEMENTS(fields); i++)
		g_string_append_len(offers->packed, fields[i],
				    (ssize_t)strlen(fields[i]) + 1);
}

static const char *next_field(const GString *packed, size_t *position)
{
	const char *field = packed->str + MIN(*position, packed->len);

	*position += strlen(field) + 1;
	return field;
}

GArray *offers_unpack(const struct offers *offers)
{
	GArray *array = g_array_new(false, false, sizeof(struct offer));

	for (size_t position = 0; position < offers->packed->len;) {
		struct offer offer;
		offer.version = next_field(offers->packed, &position);
		offer.url = next_field(offers->packed, &position);
		offer.digest = next_field(offers->packed, &position);
		g_array_append_val(array, offer);
	}
	return array;
}

void offers_free(struct offers *offers)
{
	if (!offers)
		return;
	g_string_free(offers->packed, true);
	g_free(offers->etag);
	g_free(offers->last_modified);
	g_free(offers);
}

/* SQLite has no checksums, and a changed byte could name another chart. */
static struct digest_hex seal(const char *name, const void *data, size_t size)
{
	struct digest content = digest_of(data, size);
	struct digest sealed = cache_key(name, digest_hex(&content).text, NULL);

	return digest_hex(&sealed);
}

/* Of a row of seal and offers. */
static const void *read_sealed(struct database *database, const char *name,
			       size_t *size)
{
	const void *data = database_blob(database, 1, size);

	if (strcmp(seal(name, data, *size).text, database_text(database, 0)) !=
	    0)
		database_condemn(database, "a row does not match its seal");
	return data;
}

static char *optional_text(struct database *database, int column)
{
	const char *text = database_text(database, column);

	return *text ? g_strdup(text) : NULL;
}

/* Leaves the database on the row of source, etag and last_modified. */
static struct database *open_index(const char *path)
{
	struct database *database = database_open(path, DATABASE_FROZEN);

	database_query(database,
		       "SELECT source, etag, last_modified FROM about", "");
	if (!database_step(database))
		database_condemn(database, "the index has no description");
	return database;
}

struct offers *offers_load(const struct cache *cache, const struct digest *key,
			   const char *name)
{
	g_autofree char *path = cache_entry(cache, AREA_INDEXES, key);
	struct stat status;
	if (stat(path, &status) != 0)
		return NULL;

	g_autoptr(database_t) database = open_index(path);
	g_autoptr(offers_t) offers = offers_new();
	if (database_check(database, NULL)) {
		offers->checked = files_modified(&status);
		offers->etag = optional_text(database, 1);
		offers->last_modified = optional_text(database, 2);
	}

	database_query(database,
		       "SELECT seal, offers FROM charts WHERE name = ?", "s",
		       name);
	if (database_step(database)) {
		size_t size;
		const void *data = read_sealed(database, name, &size);
		g_string_append_len(offers->packed, data, (ssize_t)size);
	}

	g_autoptr(GError) error = NULL;
	if (database_check(database, &error))
		return g_steal_pointer(&offers);
	if (error_is(error, CHARTFS_ERROR_CORRUPT)) {
		log_warning("discarding a damaged index: %s", error->message);
		files_remove(path);
	}
	return NULL;
}

void offers_confirm(const struct cache *cache, const struct digest *key,
		    int64_t time)
{
	g_autofree char *path = cache_entry(cache, AREA_INDEXES, key);

	files_set_modified(path, time);
}

char *offers_source(const struct cache *cache, const struct digest *key)
{
	g_autofree char *path = cache_entry(cache, AREA_INDEXES, key);
	g_autoptr(database_t) database = open_index(path);

	return database_check(database, NULL) ? optional_text(database, 0)
					      : NULL;
}

bool offers_verify(const struct cache *cache, const struct digest *key,
		   GError **error)
{
	g_autofree char *path = cache_entry(cache, AREA_INDEXES, key);
	g_autoptr(database_t) database = open_index(path);
	size_t size;

	database_verify(database);
	database_query(database, "SELECT seal, offers, name FROM charts", "");
	while (database_step(database))
		read_sealed(database, database_text(database, 2), &size);
	return database_check(database, error);
}

struct offers_writer *offers_writer_new(const struct cache *cache)
{
	struct offers_writer *writer = g_new0(struct offers_writer, 1);

	writer->cache = cache;
	writer->draft = draft_new(cache, &writer->error);
	if (writer->draft) {
		writer->database =
			database_open(writer->draft->path, DATABASE_PRIVATE);
		database_run(writer->database, schema);
	}
	return writer;
}

void offers_writer_add(struct offers_writer *writer, const char *name,
		       const struct offers *offers)
{
	if (!writer->database)
		return;

	const GString *packed = offers->packed;
	struct digest_hex sealed = seal(name, packed->str, packed->len);
	database_query(writer->database, "REPLACE INTO charts VALUES (?, ?, ?)",
		       "ssb", name, sealed.text, packed->str, packed->len);
	database_step(writer->database);
}

bool offers_writer_publish(struct offers_writer *writer,
			   const struct digest *key, const char *source,
			   const struct offers *about, GError **error)
{
	g_autoptr(database_t) database = g_steal_pointer(&writer->database);
	if (!database) {
		g_propagate_error(error, g_steal_pointer(&writer->error));
		return false;
	}

	database_query(database, "INSERT INTO about VALUES (?, ?, ?)", "sss",
		       source, about->etag, about->last_modified);
	database_step(database);
	database_run(database, "COMMIT");
	if (!database_check(database, error))
		return false;

	g_autofree char *path = cache_entry(writer->cache, AREA_INDEXES, key);
	files_set_modified(writer->draft->path, about->checked);
	return draft_publish(writer->draft, path, error);
}

void offers_writer_free(struct offers_writer *writer)
{
	if (!writer)
		return;
	database_close(writer->database);
	draft_free(writer->draft);
	g_clear_error(&writer->error);
	g_free(writer);
}
