/*
 * Cached repository indexes: the part of an index.yaml, or of a registry's list
 * of tags, that is needed to select a version.
 *
 * Each index is a SQLite file with one row for each chart, written once and
 * published by rename. Its modification time is when the origin last confirmed
 * it. A chart with very many entries also has a row for each version, so that
 * finding an exact one does not read them all. Once the stand-in has asked for
 * the text of an index.yaml, the file holds that too.
 */
#pragma once

#include "index/cache.h"

/* One version of a chart. Strings are empty when the index has none. */
struct index_entry {
	const char *version;
	const char *url; /* as written, or INDEX_URL_WITHHELD */
	const char *digest;
};

/* Stands for a URL that may hold a secret, and so was not stored. */
#define INDEX_URL_WITHHELD "\n"

/* The entries of one chart, in the index's order. */
struct index_entries {
	GString *packed; /* the fields in turn, each ended by a NUL */
	int64_t checked; /* by g_get_real_time() */
	char *etag;	 /* the index's validators, or NULL */
	char *last_modified;
	bool keeps_text; /* repo_index_writer_add_text() was called */
	bool downloaded; /* just now, so no URL is withheld */
};

struct index_entries *index_entries_new(void);
void index_entries_add(struct index_entries *entries,
		       const struct index_entry *entry);

/* An array of struct index_entry, which points into entries. */
GArray *index_entries_unpack(const struct index_entries *entries);
void index_entries_free(struct index_entries *entries);

/*
 * Reads the entries of one chart from the index under key; there are none if
 * it has no such chart. Returns NULL if the index is missing or damaged.
 *
 * pin is an exact version, or NULL. If only one entry equals it, the others may
 * be left out.
 */
struct index_entries *repo_index_load(const struct cache *cache,
				      const struct digest *key,
				      const char *name, const char *pin);

/*
 * The key of a source's index. source is as in struct record. name is the
 * chart's for a registry, which has a list for each, and else "".
 */
struct digest repo_index_key(const char *source, const char *name);

/* The names of an index's charts. There are none if it is missing. */
char **repo_index_names(const struct cache *cache, const struct digest *key);

/*
 * Returns the names of the index's charts, and writes its text to fd. Sets
 * *has_text to whether it has one.
 */
char **repo_index_copy_text(const struct cache *cache, const struct digest *key,
			    int fd, bool *has_text, GError **error);

/* Notes that the origin confirmed the index at a g_get_real_time(). */
void repo_index_confirm(const struct cache *cache, const struct digest *key,
			int64_t time);

/* The URL that an index came from, safe to show; NULL if it is damaged. */
char *repo_index_source(const struct cache *cache, const struct digest *key);

/* Reads every row. Sets CHARTFS_ERROR_CORRUPT. */
bool repo_index_verify(const struct cache *cache, const struct digest *key,
		       GError **error);

/* Starts a new index. repo_index_writer_publish() reports any failure. */
struct repo_index_writer *repo_index_writer_new(const struct cache *cache);

/* Replaces what was added under the same name. */
void repo_index_writer_add(struct repo_index_writer *writer, const char *name,
			   const struct index_entries *entries);

/* Stores the index.yaml that is in fd. With -1, notes that it is withheld. */
void repo_index_writer_add_text(struct repo_index_writer *writer, int fd);

/* Takes the time and the validators from about. source is safe to show. */
bool repo_index_writer_publish(struct repo_index_writer *writer,
			       const struct digest *key, const char *source,
			       const struct index_entries *about,
			       GError **error);
void repo_index_writer_free(struct repo_index_writer *writer);

typedef struct index_entries index_entries_t;
typedef struct repo_index_writer repo_index_writer_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(index_entries_t, index_entries_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(repo_index_writer_t, repo_index_writer_free)
