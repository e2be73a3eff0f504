/*
 * Decides from the health records whether a request may be sent, and records
 * how it went. docs/outages.md has the rules.
 */
#pragma once

#include "fetch/worker/http/curl.h"
#include "index/health_records.h"

/* The health of an origin, as it bears on one request and its retries. */
struct origin_health;

/* Borrows both arguments. */
struct origin_health *origin_health_new(const struct job *job,
					struct http_attempt *attempt);
void origin_health_free(struct origin_health *health);

/*
 * Fails with CHARTFS_ERROR_UNAVAILABLE if the request is to be skipped, and
 * starts a probe if one is due. May wait a moment for that probe, or for a
 * pause that is nearly over. After a pause, waits for the request that tries
 * the origin first.
 */
bool origin_health_admit(struct origin_health *health, GError **error);

/* http_attempt_run(), but other processes hear of a silence while it lasts. */
struct http_response *origin_health_attempt(struct origin_health *health,
					    GError **error);

/*
 * Whether a failed attempt may be repeated: only if it failed quickly, and the
 * origin was healthy until then. Waits while another request is retrying.
 */
bool origin_health_may_retry(struct origin_health *health);

/* Records the last attempt's response, or else its error. */
void origin_health_record(struct origin_health *health,
			  const struct http_response *response,
			  const GError *error);

/* Attempts and records a probe that the record of that scope asked for. */
void origin_health_probe(struct origin_health *health, enum health_scope scope);

typedef struct origin_health origin_health_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(origin_health_t, origin_health_free)
