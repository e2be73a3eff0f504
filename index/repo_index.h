/*
 * What a repository offers: the part of its index, or of a registry's list of
 * tags, that choosing a version needs.
 *
 * Each index is kept as a SQLite file of its own with one row for each chart,
 * written once and published by rename. The file's modification time is when
 * the origin last confirmed it.
 */
#pragma once

#include "index/cache.h"

/* One version of a chart. Strings are empty when the index has none. */
struct offer {
	const char *version;
	const char *url; /* as written, or OFFER_URL_WITHHELD */
	const char *digest;
};

/* Stands for a URL that may hold a secret, and so was not stored. */
#define OFFER_URL_WITHHELD "\n"

/* The offers of one chart, in the index's order. */
struct offers {
	GString *packed; /* the fields in turn, each ended by a NUL */
	int64_t checked; /* by g_get_real_time() */
	char *etag;	 /* the index's validators, or NULL */
	char *last_modified;
	bool downloaded; /* by the caller itself, and so nothing is withheld */
};

struct offers *offers_new(void);
void offers_add(struct offers *offers, const struct offer *offer);

/* An array of struct offer, which points into offers. */
GArray *offers_unpack(const struct offers *offers);
void offers_free(struct offers *offers);

/*
 * Reads the offers of one chart from the index under key; there are none if it
 * has no such chart. Returns NULL if the index is missing or damaged.
 */
struct offers *offers_load(const struct cache *cache, const struct digest *key,
			   const char *name);

/* Notes that the origin confirmed the index at a g_get_real_time(). */
void offers_confirm(const struct cache *cache, const struct digest *key,
		    int64_t time);

/* The URL that an index came from, safe to show; NULL if it is damaged. */
char *offers_source(const struct cache *cache, const struct digest *key);

/* Reads every row. Sets CHARTFS_ERROR_CORRUPT. */
bool offers_verify(const struct cache *cache, const struct digest *key,
		   GError **error);

/* Writes an index. Any failure waits for offers_writer_publish(). */
struct offers_writer *offers_writer_new(const struct cache *cache);

/* Replaces what was added under the same name. */
void offers_writer_add(struct offers_writer *writer, const char *name,
		       const struct offers *offers);

/* Takes the time and the validators from about. source is safe to show. */
bool offers_writer_publish(struct offers_writer *writer,
			   const struct digest *key, const char *source,
			   const struct offers *about, GError **error);
void offers_writer_free(struct offers_writer *writer);

typedef struct offers offers_t;
typedef struct offers_writer offers_writer_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(offers_t, offers_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(offers_writer_t, offers_writer_free)
