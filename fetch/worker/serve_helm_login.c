/* Answers CALL_HELM_LOGIN: whether "helm registry login" is to succeed. */
#include "fetch/worker/serve.h"

#include "base/config.h"
#include "base/error.h"
#include "base/log.h"
#include "base/timing.h"
#include "base/url.h"
#include "fetch/worker/common/scheduler.h"
#include "fetch/worker/oci/registry.h"
#include "index/chart_db.h"
#include "index/timestamps.h"

#define MAX_LOGINS 4096

/* The credential's scope is a salted hash, so the key gives nothing away. */
static struct digest login_key(const struct credential *credential)
{
	const struct login *login = &credential->login;

	return cache_key("login", credential->origin, credential->scope,
			 login->ca_file ?: "",
			 login->insecure ? "insecure" : "",
			 login->plain_http ? "plain" : "", NULL);
}

static void remember(const struct cache *cache, const struct digest *key)
{
	g_autoptr(GError) error = NULL;

	if (!timestamp_touch(cache, TIMESTAMPS_LOGIN, key, &error))
		log_debug("%s", error->message);
	timestamps_trim(cache, TIMESTAMPS_LOGIN, MAX_LOGINS);
}

/*
 * Whether a chart from the registry is cached for this credential. fetch and
 * import leave such charts, but no record of a login.
 */
static bool has_fetched_with(const struct cache *cache,
			     const struct credential *credential)
{
	g_autoptr(GPtrArray) entries = chart_db_list(cache, NULL);

	for (unsigned i = 0; entries && *credential->scope && i < entries->len;
	     i++) {
		const struct chart_db_entry *entry = entries->pdata[i];
		const struct record *record = entry->record;
		if (!url_same_origin(record->url, credential->origin))
			continue;

		struct digest key = cache_source_key(cache, record->url,
						     credential->scope, true);
		if (g_str_equal(record->source, digest_hex(&key).text))
			return true;
	}
	return false;
}

static bool ask_registry(const struct job *job,
			 const struct credential *credential,
			 const struct digest *key, bool is_known,
			 GError **error)
{
	struct job attempt = *job;
	g_autoptr(GError) cause = NULL;

	is_known = is_known || has_fetched_with(job->cache, credential);
	if (is_known)
		attempt.deadline =
			MIN(job->deadline,
			    g_get_monotonic_time() + STALE_FALLBACK_TIMEOUT);
	if (job_admit(job, &cause) &&
	    registry_log_in(&attempt, credential, &cause)) {
		remember(job->cache, key);
		return true;
	}

	if (error_is(cause, CHARTFS_ERROR_DENIED))
		timestamp_remove(job->cache, TIMESTAMPS_LOGIN, key);
	if (is_known && (error_is(cause, CHARTFS_ERROR_UNAVAILABLE) ||
			 error_is(cause, CHARTFS_ERROR_TIMEOUT))) {
		log_warning("going by an earlier login: %s", cause->message);
		return true;
	}
	g_propagate_error(error, g_steal_pointer(&cause));
	return false;
}

GVariant *serve_helm_login(const struct job *job, GVariant *arguments,
			   G_GNUC_UNUSED int *fd, GError **error)
{
	g_autoptr(request_t) request = request_from_variant(arguments);
	g_autoptr(credential_t) credential =
		credentials_find(job, request->repository, request, error);
	if (!credential)
		return NULL;

	struct digest key = login_key(credential);
	int64_t accepted = timestamp_get(job->cache, TIMESTAMPS_LOGIN, &key);
	bool is_fresh = accepted > request->not_before &&
			cache_is_fresh(accepted, job->config->index_ttl);

	job_set_origin(job, request->repository);
	return is_fresh || ask_registry(job, credential, &key, accepted != 0,
					error)
		       ? g_variant_new("()")
		       : NULL;
}
