/*
 * Fallback records count the failures of programs that run once for each build,
 * so that only one of those processes warns. There is one record for each
 * source and cause. None holds a secret.
 */
#pragma once

#include "base/error.h"
#include "index/cache.h"

struct fallback_record {
	char *program; /* that fell back */
	char *source;
	enum fetch_step step;
	char *message;
	char *fix;
	char *request;	    /* a hash of who asked for what */
	char *affected;	    /* a hash of the requests that would fail alike */
	unsigned threshold; /* how many failures earn the warning */
	int64_t latest;	    /* the last failure, by g_get_real_time() */
};

/*
 * Counts a failure. Of any number of processes, the one that brings the count
 * to the threshold gets true. So does each that cannot write the cache.
 */
bool fallback_records_count(const struct cache *cache,
			    const struct fallback_record *record,
			    const char *cause);

typedef bool fallback_record_test(const struct fallback_record *record,
				  const void *data);

/* Deletes those of the source's records for which test holds. */
void fallback_records_remove(const struct cache *cache, const char *source,
			     fallback_record_test *test, const void *data);

/*
 * The struct fallback_record * that have reached their threshold and have not
 * expired, sorted by source.
 */
GPtrArray *fallback_records_list(const struct cache *cache);

void fallback_record_free(struct fallback_record *record);

typedef struct fallback_record fallback_record_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(fallback_record_t, fallback_record_free)
