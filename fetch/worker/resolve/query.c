#include "fetch/worker/resolve/query.h"

#include "base/error.h"
#include "base/log.h"
#include "base/version.h"
#include "fetch/worker/resolve/helper_source.h"
#include "fetch/worker/resolve/locked.h"
#include "fetch/worker/resolve/signature_check.h"
#include "fetch/worker/resolve/unpacked.h"
#include "index/blobs.h"
#include "index/refresh.h"

#include <string.h>

/* These words are stored, so they do not follow the enum's numbers. */
static const char *const rule_names[] = {
	[SELECT_PULL] = "pull",
	[SELECT_DEPENDENCY] = "dependency",
	[SELECT_LOCKED] = "locked",
};

static bool parse_request(struct query *query, GError **error)
{
	struct request *request = query->request;
	const struct source_kind *kind =
		source_kind_find(request->repository, error);

	if (!kind)
		return false;
	if (!request->name || !*request->name)
		return fail(error, CHARTFS_ERROR_INVALID,
			    "the chart has no name");
	if (request->version && !*request->version)
		g_clear_pointer(&request->version, g_free);
	if ((kind->parse_version && !kind->parse_version(query, error)) ||
	    !locked_narrow(query, error))
		return false;

	const char *version = request->version;
	const char *rule = request->devel && !version
				   ? "devel"
				   : rule_names[request->selection];
	query->spec = query->spec ?: g_strjoin(" ", rule, version, NULL);
	query->label = g_strjoin(" ", request->name, version, NULL);
	return query->pinned || !version ||
	       version_check_constraint(version, error);
}

/* Combines the TTLs, the request's own demand, and "chartfs refresh". */
static void set_freshness(struct query *query)
{
	const struct config *config = query->job.config;

	if (!query->immutable) {
		query->refreshed =
			refresh_time(query->job.cache, query->source->shown,
				     query->request->name);
		int64_t since = query->pinned && config->pinned_ttl == 0
					? query->started
					: MAX(query->request->not_before,
					      query->refreshed);
		query->confirm_since = MIN(since, query->started);
	}
	query->not_before =
		MAX(query->confirm_since, query->started - config->index_ttl);
}

struct query *query_new(const struct job *job, const struct request *request,
			GError **error)
{
	g_autoptr(query_t) query = g_new0(struct query, 1);

	query->job = *job;
	query->request = request_copy(request);
	query->started = g_get_real_time();
	if (!parse_request(query, error))
		return NULL;

	query->source = source_open(job, request->repository,
				    query->request->name, request, error);
	if (!query->source)
		return NULL;
	query->signature_check = signature_check_new(query);
	helper_source_recall(query, query->source);
	set_freshness(query);
	return g_steal_pointer(&query);
}

void query_free(struct query *query)
{
	if (!query)
		return;
	request_free(query->request);
	source_free(query->source);
	signature_check_free(query->signature_check);
	g_free(query->spec);
	g_free(query->label);
	g_free(query);
}

bool query_is_met_by(const struct query *query, const char *version)
{
	const char *build =
		query->pinned ? strchr(query->request->version, '+') : NULL;

	return !build || g_str_has_suffix(version, build);
}

struct query query_share_time(const struct query *query, char **urls)
{
	struct query attempt = *query;
	int64_t now = g_get_monotonic_time();

	attempt.job.deadline =
		now + (query->job.deadline - now) / g_strv_length(urls);
	return attempt;
}

struct credential *query_credential(const struct query *query, const char *url,
				    GError **error)
{
	const struct request without_login = { .remote =
						       query->request->remote };

	return credentials_find(&query->job, url, &without_login, error);
}

bool query_may_serve(const struct query *query, const struct record *record)
{
	if (!record || (query->source->settings->enforce_digest &&
			!record->digest_verified))
		return false;
	if (query->locked &&
	    !digest_equal(&record->digest, &query->locked_digest))
		return false;
	if (!signature_check_cached(query, record))
		return false;
	if (!*record->second_url)
		return true;

	g_autoptr(credential_t) credential =
		query_credential(query, record->second_url, NULL);
	return credential && helper_source_opens(query, record, credential);
}

struct record *query_recall(const struct query *query,
			    struct cached_selection *selection)
{
	*selection = (struct cached_selection){ .spec = query->spec };

	g_autoptr(record_t) record =
		chart_db_recall(query->job.cache, query->source->key.text,
				query->request->name, selection);
	return query_may_serve(query, record) ? g_steal_pointer(&record) : NULL;
}

struct record *query_find(const struct query *query, const char *version)
{
	g_autoptr(record_t) record =
		chart_db_find(query->job.cache, query->source->key.text,
			      query->request->name, version);

	return query_may_serve(query, record) ? g_steal_pointer(&record) : NULL;
}

struct resolution *query_serve(const struct query *query,
			       const struct record *record,
			       enum provenance provenance)
{
	const struct job *job = &query->job;
	g_autoptr(resolution_t) resolution =
		query_resolution(query, record, provenance);

	g_autoptr(GError) error = NULL;
	if (job_knows(job, &record->digest) ||
	    (job->unpacked &&
	     unpacked_from_cache(job, &record->digest, &error))) {
		resolution->lease = blobs_lease(job->cache, &record->digest);
		return resolution->lease < 0 ? NULL
					     : g_steal_pointer(&resolution);
	}

	/* If it was only the unpacking that failed, the caller reports that. */
	resolution->archive =
		blobs_get(job->cache, &record->digest, &resolution->lease,
			  error ? NULL : &error);
	if (resolution->archive)
		return g_steal_pointer(&resolution);
	if (!error_is(error, CHARTFS_ERROR_NOT_FOUND))
		log_warning("cannot use the cached %s %s: %s", record->name,
			    record->version, error->message);
	return NULL;
}

void query_remember(const struct query *query, const struct record *record,
		    int64_t checked)
{
	const struct cached_selection selection = { .spec = query->spec,
						    .checked = checked };
	g_autoptr(GError) error = NULL;

	if (locked_make_room(query, record) &&
	    !chart_db_put(query->job.cache, record, &selection, &error))
		log_warning("cannot catalog %s %s: %s", record->name,
			    record->version, error->message);
}

struct resolution *query_resolution(const struct query *query,
				    const struct record *record,
				    enum provenance provenance)
{
	struct resolution *resolution = g_new0(struct resolution, 1);

	resolution->selected = g_strdup(record->version);
	resolution->file_name = g_strdup(record->file_name);
	if (query->source->kind->advertises_manifest &&
	    *record->advertised_digest)
		resolution->manifest =
			g_strconcat("sha256:", record->advertised_digest, NULL);
	resolution->source = query->source->key;
	resolution->digest = record->digest;
	resolution->lease = -1;
	resolution->provenance = provenance;
	return resolution;
}
