/*
 * Health records say what has lately gone wrong at an origin. Each is a small
 * file in the cache, so that all processes share it, and none holds a secret.
 * A process that cannot write the cache keeps its records in memory.
 */
#pragma once

#include "base/error.h"
#include "index/cache.h"

enum health_state {
	HEALTH_UNREACHABLE, /* no connection could be made */
	HEALTH_SILENT,	    /* a request got no answer, or the answer stopped */
	HEALTH_FAILING,	    /* a server error, or a broken connection */
	HEALTH_THROTTLED,   /* the origin asked for a pause */
	HEALTH_MISSING,	    /* the origin works, but lacks a version */
	HEALTH_STATE_COUNT,
};

/* The requests that a record applies to, from the fewest to the most. */
enum health_scope {
	HEALTH_OF_URL,	      /* for one thing, with one credential */
	HEALTH_OF_CREDENTIAL, /* for anything, with one credential or none */
	HEALTH_OF_ORIGIN,     /* all that take the same proxy, or none */
	HEALTH_SCOPE_COUNT,
};

/* Times are by g_get_real_time(). */
struct health_record {
	char *origin; /* a URL that is safe to show */
	char *reason;
	enum health_state state;
	enum health_scope scope;
	enum fetch_step step; /* that failed */
	bool proxied;
	unsigned failures; /* in a row */
	int64_t waited;	   /* how long the failure took to show */
	int64_t since;	   /* the first failure */
	int64_t until;	   /* the end of the pause; 0 if there is none */
	int64_t probed;	   /* the start of the latest probe; or 0 */
	int64_t expires;   /* the record is then forgotten */
};

/* Returns NULL if the record is absent, expired or damaged. */
struct health_record *health_records_load(const struct cache *cache,
					  const struct digest *key);
void health_records_save(const struct cache *cache, const struct digest *key,
			 const struct health_record *record);
void health_records_remove(const struct cache *cache, const struct digest *key);

/*
 * Keeps other writers out between a load and a save, until the descriptor is
 * closed. Returns -1 if the lock cannot be had soon; go on without it.
 */
int health_records_lock(const struct cache *cache);

/*
 * The records that have paused requests (struct health_record *), sorted by
 * origin. Of those that tell of the same trouble, only the widest is listed.
 * Deletes the expired ones.
 */
GPtrArray *health_records_list(const struct cache *cache);

/* Deletes the records that concern url, or all of them if it is NULL. */
bool health_records_clear(const struct cache *cache, const char *url,
			  GError **error);

/* Whether the record is of url's host and port, in any scheme. */
bool health_record_concerns(const struct health_record *record,
			    const char *url);

/* Fixed lower-case words. */
const char *health_state_name(enum health_state state);
const char *health_scope_name(enum health_scope scope);

void health_record_free(struct health_record *record);

typedef struct health_record health_record_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(health_record_t, health_record_free)
