/*
 * What the two files behind origin_health.h share. origin_health.c decides
 * whether a request is sent, and origin_outcome.c records how it went.
 */
#pragma once

#include "base/error.h"
#include "base/timing.h"
#include "fetch/worker/http/origin_health.h"

struct origin_health {
	const struct job *job;
	struct job attempting; /* a copy, whose deadline a silence may move */
	struct http_attempt *attempt;
	char *origin;
	bool proxied;
	struct digest keys[HEALTH_SCOPE_COUNT];
	int64_t patience;	    /* how long the caller would wait */
	bool was_failing;	    /* before this request */
	struct single_flight *turn; /* held while it tries for everyone */
	int64_t known_silence; /* that others have met, and nothing has ended */
	int64_t silence;       /* when it was last watched */
	int64_t longest_silence;     /* of the latest attempt */
	int64_t reported_silence;    /* by this attempt; 0 if none */
	enum fetch_step failed_step; /* of the latest attempt */
	bool is_probe;
	enum health_scope probed_scope;
};

static inline struct health_record *
origin_health_load(const struct origin_health *health, enum health_scope scope)
{
	return health_records_load(health->job->cache, &health->keys[scope]);
}

static inline bool failure_is_slow(enum health_state state, int64_t waited)
{
	return state == HEALTH_SILENT ||
	       (state != HEALTH_THROTTLED && waited >= SLOW_FAILURE);
}
