/*
 * The reply to CALL_DIAGNOSE: how each URL that one fetch tried has fared. It
 * holds no secret.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>

/*
 * The request; a git call, if that is to be made instead of a fetch; and that
 * call's http.proxy.
 */
#define DIAGNOSE_CALL_TYPE "(vmvms)"

#define DIAGNOSIS_TYPE "a(aybmaymaymaymv)"

/* A configured mirror, or the source itself. Strings may be NULL but url. */
struct attempt {
	char *url;
	bool is_mirror;
	char *proxy;
	char *credential; /* where it came from */
	char *version;	  /* of the chart that was fetched */
	GError *error;	  /* NULL if it worked */
};

/*
 * An empty list of struct attempt *. When filled, its last item is the fetch's
 * outcome, and those before it are mirrors that failed.
 */
GPtrArray *diagnosis_new(void);

/* Returns the new attempt, which is zeroed. */
struct attempt *diagnosis_add(GPtrArray *diagnosis);

/* Returns a floating value. */
GVariant *diagnosis_to_variant(const GPtrArray *diagnosis);

/* Returns NULL if value is malformed or empty. */
GPtrArray *diagnosis_from_variant(GVariant *value);
