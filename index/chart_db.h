/*
 * The chart database, catalog.db. It records which archive each version of a
 * chart is, and which version each version spec last selected. Every call is
 * one transaction, and blocks while another process commits. Reads never write.
 *
 * A call that finds the database damaged discards it, and acts as if it were
 * empty.
 */
#pragma once

#include "index/cache.h"

/* One cached version of a chart. Strings are owned, never NULL, not secret. */
struct record {
	char *source; /* a key, in hex, for the repository and the credential */
	char *name;
	char *version;
	char *url; /* of the repository */
	char *file_name;
	struct digest digest;
	char *advertised_digest; /* by the index or the tag; or "" */
	/* Where a second credential was needed, and its scope; else "". */
	char *second_url;
	char *second_scope;
	bool is_private;      /* a credential was needed */
	bool digest_verified; /* the origin gave this very digest */
	int64_t confirmed;    /* by the origin; times are g_get_real_time() */
};

/* The result of resolving a spec: a version or range, with its rule. */
struct cached_selection {
	const char *spec;
	int64_t checked; /* when the origin was last asked */
	bool stale;	 /* the origin failed that time */
};

struct record *record_copy(const struct record *record);
void record_free(struct record *record);

/* The record that selection->spec selected, or NULL. Fills in *selection. */
struct record *chart_db_recall(const struct cache *cache, const char *source,
			       const char *name,
			       struct cached_selection *selection);

/* The record of a version, or NULL. */
struct record *chart_db_find(const struct cache *cache, const char *source,
			     const char *name, const char *version);

/* The records (struct record *) of one chart. The array frees them. */
GPtrArray *chart_db_versions(const struct cache *cache, const char *source,
			     const char *name);

/* A record, with the cached selections that lead to it. */
struct chart_db_entry {
	struct record *record;
	GArray *selections; /* struct cached_selection; owns each spec */
};

/* Takes record. */
struct chart_db_entry *chart_db_entry_new(struct record *record);
void chart_db_entry_add(struct chart_db_entry *entry,
			const struct cached_selection *selection);
void chart_db_entry_free(struct chart_db_entry *entry);

/*
 * Every entry (struct chart_db_entry *), by URL, name and version. Leaves a
 * damaged database in place, and sets CHARTFS_ERROR_CORRUPT.
 */
GPtrArray *chart_db_list(const struct cache *cache, GError **error);

/* Reads the whole file. Sets CHARTFS_ERROR_CORRUPT. */
bool chart_db_verify(const struct cache *cache, GError **error);
bool chart_db_discard(const struct cache *cache, GError **error);

/* Adds or replaces a record and a selection that leads to it. */
bool chart_db_put(const struct cache *cache, const struct record *record,
		  const struct cached_selection *selection, GError **error);

/* Stores only the selection: another process may have replaced the record. */
void chart_db_put_selection(const struct cache *cache,
			    const struct record *record,
			    const struct cached_selection *selection);

/* chart_db_put() for each struct chart_db_entry *, all or none. */
bool chart_db_put_all(const struct cache *cache, const GPtrArray *entries,
		      GError **error);

/*
 * Updates a selection only if its stored time still equals since. If several
 * processes try at once, exactly one gets true.
 */
bool chart_db_renew(const struct cache *cache, const struct record *record,
		    const struct cached_selection *selection, int64_t since);

/* Deletes each struct record *, and the selections that lead to it. */
bool chart_db_remove(const struct cache *cache, const GPtrArray *records,
		     GError **error);

/* Deletes the records whose archives are gone. */
bool chart_db_prune(const struct cache *cache, GError **error);

typedef struct record record_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(record_t, record_free)
