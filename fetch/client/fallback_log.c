#include "fetch/client/fallback_log.h"

#include "base/fd.h"
#include "base/guard.h"
#include "base/log.h"
#include "base/timing.h"
#include "fetch/protocol/advice.h"
#include "index/fallback_records.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#define MAX_REMEMBERED 1024

struct fallback_log {
	struct cache *cache; /* NULL if the records are in memory */
	const char *program;
	unsigned threshold;
	_Atomic bool is_stopped;

	GMutex lock;	     /* guards records */
	GHashTable *records; /* struct fallback_record *, by source and cause */
};

/* Which requests to a source a failure affects. */
enum extent {
	WHOLE_SOURCE,
	SAME_CALLER,
	SAME_REQUEST,
};

struct success {
	const char *source;
	const struct request *request;
	bool downloaded;
};

struct fallback_log *fallback_log_new(void)
{
	struct fallback_log *log = g_new0(struct fallback_log, 1);

	g_mutex_init(&log->lock);
	log->records =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free,
				      (GDestroyNotify)fallback_record_free);
	return log;
}

void fallback_log_no_cache(const GError *error)
{
	g_autofree char *warning = g_strdup_printf(
		"%s; going on without the cache", error->message);

	log_shared_warning(warning);
}

void fallback_log_not_locked(const struct request *request)
{
	g_autofree char *warning =
		request->lock.is_missing ? advice_not_locked(request) : NULL;

	if (warning)
		log_shared_warning(warning);
}

/* Fetches still succeed then, so nothing else would show it. */
static void warn_if_foreign(const struct cache *cache)
{
	g_autofree char *blobs = cache_file(cache, AREA_BLOBS, NULL);
	if (access(blobs, R_OK | X_OK) == 0 || errno != EACCES)
		return;

	g_autofree char *warning = g_strdup_printf(
		"the cache %s belongs to another user, so nothing is cached. "
		"To fix: give it to user %u with \"chown -R\", or name another "
		"directory in CHARTFS_CACHE",
		cache_path(cache), (unsigned)geteuid());
	log_shared_warning(warning);
}

struct fallback_log *fallback_log_new_shared(const char *cache,
					     const char *program,
					     unsigned threshold)
{
	g_autoptr(fallback_log_t) log = fallback_log_new();

	log->cache = cache_open(cache, NULL);
	if (!log->cache)
		return NULL;
	warn_if_foreign(log->cache);
	log->program = program;
	log->threshold = threshold;
	return g_steal_pointer(&log);
}

void fallback_log_stop(struct fallback_log *log)
{
	if (log)
		log->is_stopped = true;
}

void fallback_log_free(struct fallback_log *log)
{
	if (!log)
		return;
	cache_close(log->cache);
	g_hash_table_unref(log->records);
	g_mutex_clear(&log->lock);
	g_free(log);
}

/* Hashes as much of request as the requests of that extent have in common. */
static struct digest_hex hash_request(const struct request *request,
				      enum extent extent)
{
	bool who = extent >= SAME_CALLER;
	bool what = extent >= SAME_REQUEST;
	const char *parts[] = {
		who ? request->remote : NULL,
		who ? request->project : NULL,
		who ? request->login.username : NULL,
		what ? request->name : NULL,
		what ? request->version : NULL,
	};
	g_autoptr(GString) text = g_string_new(NULL);

	g_string_append_printf(text, "%d", extent);
	for (size_t i = 0; i < G_N_ELEMENTS(parts); i++)
		g_string_append_printf(text, "\n%s", parts[i] ?: "");

	struct digest digest = digest_of(text->str, text->len);
	return digest_hex(&digest);
}

static enum extent extent_of(const GError *error)
{
	if (error_step(error) == STEP_LOGIN)
		return SAME_CALLER;
	if (advice_blames_access(error) ||
	    error_is(error, CHARTFS_ERROR_UNAVAILABLE) ||
	    error_is(error, CHARTFS_ERROR_TIMEOUT))
		return WHOLE_SOURCE;
	return SAME_REQUEST;
}

static struct fallback_record *describe(const struct fallback_log *log,
					const struct request *request,
					const GError *error)
{
	const char *url = request->repository ?: "";
	const struct fallback_record record = {
		.program = g_strdup(log->program),
		.source = advice_source(url),
		.step = error_step(error),
		.message = g_strdup(error->message),
		.fix = advice_fix(url, error),
		.request = g_strdup(hash_request(request, SAME_REQUEST).text),
		.affected =
			g_strdup(hash_request(request, extent_of(error)).text),
		.threshold = log->threshold,
		.latest = g_get_real_time(),
	};

	return g_memdup2(&record, sizeof(record));
}

static void forget_oldest_locked(struct fallback_log *log)
{
	GHashTableIter records;
	void *key, *value, *oldest = NULL;
	int64_t earliest = INT64_MAX;

	g_hash_table_iter_init(&records, log->records);
	while (g_hash_table_iter_next(&records, &key, &value)) {
		const struct fallback_record *record = value;

		if (record->latest < earliest) {
			earliest = record->latest;
			oldest = key;
		}
	}
	g_hash_table_remove(log->records, oldest);
}

/* Takes record. Returns whether its cause is new for its source. */
static bool remember(struct fallback_log *log, struct fallback_record *record)
{
	char *key = g_strjoin("\n", record->source, record->fix, NULL);
	guard(&log->lock);

	struct fallback_record *known = g_hash_table_lookup(log->records, key);
	if (known &&
	    record->latest - known->latest <= FALLBACK_RECORD_LIFETIME) {
		known->latest = record->latest;
		fallback_record_free(record);
		g_free(key);
		return false;
	}
	if (g_hash_table_size(log->records) >= MAX_REMEMBERED)
		forget_oldest_locked(log);
	g_hash_table_replace(log->records, key, record);
	return true;
}

static char *summarize(const struct request *request,
		       const struct fallback_record *record)
{
	g_autofree char *failure = advice_failure(record->source, record->step);
	if (!request->name && !request->version)
		return g_strdup_printf("going to the origin, since %s: %s",
				       failure, record->message);

	g_autofree char *wanted =
		request->name
			? g_strjoin(" ", request->name, request->version, NULL)
			: g_strdup(request->version);
	return g_strdup_printf("cannot fetch %s, since %s: %s", wanted, failure,
			       record->message);
}

void fallback_log_failure(struct fallback_log *log,
			  const struct request *request, const GError *error)
{
	/* A refusal is no fallback, and whoever stops the build reports it. */
	if (!log || log->is_stopped || error_fails_closed(error))
		return;

	g_autoptr(fallback_record_t) record = describe(log, request, error);
	g_autofree char *summary = summarize(request, record);
	g_autofree char *warning = g_strdup_printf(
		"%s. To fix: %s. This is logged once, until the source recovers",
		summary, record->fix);

	/*
	 * Failures have the same cause if they have the same fix. Messages name
	 * charts and times, and one outage stops fetches at different steps.
	 */
	if (log->cache &&
	    fallback_records_count(log->cache, record, record->fix))
		log_shared_warning(warning);
	else if (!log->cache && remember(log, g_steal_pointer(&record)))
		log_warning("%s", warning);
	else
		log_debug("%s", summary);
}

/*
 * A cached chart is served while its source is down, and a source that works
 * may lack one chart. Neither is a recovery, or builds would warn in turn.
 */
static bool has_recovered(const struct fallback_record *record,
			  const void *data)
{
	const struct success *success = data;
	const struct request *request = success->request;

	if (!g_str_equal(record->source, success->source))
		return false;
	if (g_str_equal(record->request,
			hash_request(request, SAME_REQUEST).text))
		return true;
	return success->downloaded &&
	       (g_str_equal(record->affected,
			    hash_request(request, WHOLE_SOURCE).text) ||
		g_str_equal(record->affected,
			    hash_request(request, SAME_CALLER).text));
}

static gboolean entry_has_recovered(void *key G_GNUC_UNUSED, void *record,
				    void *success)
{
	return has_recovered(record, success);
}

static bool may_have_records(struct fallback_log *log)
{
	guard(&log->lock);
	return log->cache || g_hash_table_size(log->records) > 0;
}

void fallback_log_success(struct fallback_log *log,
			  const struct request *request, bool downloaded)
{
	if (!log || !may_have_records(log))
		return;

	g_autofree char *source = advice_source(request->repository ?: "");
	struct success success = { source, request, downloaded };

	if (log->cache) {
		fallback_records_remove(log->cache, source, has_recovered,
					&success);
		return;
	}
	guard(&log->lock);
	g_hash_table_foreach_remove(log->records, entry_has_recovered,
				    &success);
}
