/*
 * Fetches charts, for the mount and for every command. It runs an unprivileged
 * worker process, restarts it if it dies, and retries the interrupted work
 * once. Every function is safe from any thread.
 */
#pragma once

#include "base/config.h"
#include "base/request.h"
#include "fetch/client/fallback_log.h"
#include "fetch/protocol/calls.h"
#include "fetch/protocol/chart.h"
#include "fetch/protocol/message.h"

#include <glib.h>
#include <sys/types.h>

struct engine;

struct engine_options {
	const char *cache;
	const char *config;	  /* NULL for the defaults */
	GBytes *config_text;	  /* if set, replaces the file until a reload */
	bool offline;		  /* whatever the config says */
	bool ambient_credentials; /* read the user's Helm, Docker and netrc */
	enum slow_transfers slow_transfers;
	struct config_file_rules files; /* also on reload */
	uid_t worker_user; /* also its group; 0 leaves it this process's */
};

/*
 * Fails on a bad config or an unusable cache. Starts threads: fork first. The
 * worker starts when first needed, and logs with the settings in force now.
 */
struct engine *engine_new(const struct engine_options *options, GError **error);

/* Fails what is pending, and waits for callbacks and, briefly, follow-ups. */
void engine_free(struct engine *engine);

/* Has failed fetches logged there. Call it at most once, before any fetch. */
void engine_take_fallback_log(struct engine *engine, struct fallback_log *log);

/* That log, for failures of other calls; or NULL. */
struct fallback_log *engine_fallback_log(const struct engine *engine);

/* A reference to the config in force. */
struct config *engine_config(struct engine *engine);

/* The cache directory, which lasts as long as the engine. */
const char *engine_cache_path(const struct engine *engine);

/* Rereads the config. On failure the old one stays. */
bool engine_reload(struct engine *engine, GError **error);

/* Borrowed for the length of the callback. */
struct fetched {
	struct chart *chart; /* NULL on failure */
	enum provenance provenance;
	bool for_project; /* its credential is limited to Argo CD projects */
	const char *lock_entry; /* if the request wants one; else NULL */
	const GError *error;
};

typedef void fetch_callback(const struct fetched *result, void *data);

/*
 * Never blocks. Calls done exactly once, by the deadline, on one of the
 * engine's threads with no lock held. Callbacks may run at the same time as
 * each other, and must not wait for the engine. Equal requests share one fetch,
 * and their callbacks run in turn. Failures are counted here. With
 * SLOW_TRANSFERS_AWAIT, the deadline moves on while bytes arrive.
 *
 * While a chart is referenced, a request for the same name that leads to the
 * same content, file name and selected version gets the same struct chart, and
 * the archive is not even read.
 */
void engine_fetch(struct engine *engine, const struct request *request,
		  fetch_callback *done, void *data);

/* engine_fetch(), waited for. for_project may be NULL. */
struct chart *engine_fetch_sync(struct engine *engine,
				const struct request *request,
				bool *for_project, GError **error);

/* Asks the worker to bring the cache within its quota. Never blocks. */
void engine_trim(struct engine *engine);

/* reply and error are borrowed; fd, unless it is -1, is the callee's. */
typedef void call_callback(GVariant *reply, int fd, const GError *error,
			   void *data);

/* Under the rules of engine_fetch(). Consumes floating arguments. */
void engine_call(struct engine *engine, enum engine_call call,
		 GVariant *arguments, call_callback *done, void *data);

/* engine_call(), waited for. The reply must match type. fd may be NULL. */
GVariant *engine_ask(struct engine *engine, enum engine_call call,
		     GVariant *arguments, const char *type, int *fd,
		     GError **error);

/* A fetch under way, or one that failed lately. Holds no secret. */
struct activity {
	char *source;
	char *chart;
	char *version;
	int64_t started; /* by g_get_real_time() */
	unsigned waiters;
	GError *error; /* NULL while under way */
};

/* The current struct activity *, read-only, which the array frees. */
GPtrArray *engine_activity(struct engine *engine);

typedef struct engine engine_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(engine_t, engine_free)
