#include "fetch/worker/resolve/query.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/version.h"
#include "index/blobs.h"

#include <string.h>

/* These words are stored, so they do not follow the enum's numbers. */
static const char *const rule_names[] = {
	[SELECT_PULL] = "pull",
	[SELECT_DEPENDENCY] = "dependency",
	[SELECT_LOCKED] = "locked",
};

/* Helm lets an OCI name end in ":tag", "@sha256:..." or both. */
static bool move_reference(struct request *request, GError **error)
{
	char *mark = strpbrk(request->name, ":@");
	if (!mark)
		return true;

	g_autofree char *tag =
		*mark == ':' ? g_strndup(mark + 1, strcspn(mark + 1, "@"))
			     : NULL;
	g_autofree char *version = g_steal_pointer(&request->version);
	const char *digest = strchr(mark, '@');
	if (tag)
		g_strdelimit(tag, "_", '+');
	if (tag && version && strcmp(tag, version) != 0)
		return fail(error, CHARTFS_ERROR_INVALID,
			    "the tag of \"%s\" is not the version \"%s\"",
			    request->name, version);

	request->version = tag || version
				   ? g_strconcat(tag ?: version, digest, NULL)
				   : g_strdup(digest + 1);
	*mark = '\0';
	return true;
}

bool lookup_is_digest(const struct lookup *lookup)
{
	return url_kind(lookup->request->repository) == URL_OCI &&
	       lookup->request->version &&
	       strstr(lookup->request->version, "sha256:");
}

static bool read_wish(struct lookup *lookup, GError **error)
{
	struct request *request = lookup->request;
	bool is_oci = url_kind(request->repository) == URL_OCI;

	if (!request->name || !*request->name)
		return fail(error, CHARTFS_ERROR_INVALID,
			    "the chart has no name");
	if (request->version && !*request->version)
		g_clear_pointer(&request->version, g_free);

	bool tagged = is_oci && strpbrk(request->name, ":@");
	if (is_oci && !move_reference(request, error))
		return false;

	/* To a registry, whatever looks like one version is a literal tag. */
	const char *version = request->version;
	lookup->pinned = is_oci ? tagged || lookup_is_digest(lookup) ||
					  version_is_valid(version)
				: version_is_pinned(version);
	lookup->wish = g_strjoin(" ",
				 request->devel && !version
					 ? "devel"
					 : rule_names[request->selection],
				 version, NULL);
	lookup->label = g_strjoin(" ", request->name, version, NULL);
	return lookup->pinned || !version || constraint_check(version, error);
}

struct lookup *lookup_new(const struct job *job, const struct request *request,
			  GError **error)
{
	g_autoptr(lookup_t) lookup = g_new0(struct lookup, 1);

	lookup->job = *job;
	lookup->request = request_copy(request);
	lookup->started = g_get_real_time();
	lookup->not_before = lookup->started - job->config->index_ttl;
	if (!read_wish(lookup, error))
		return NULL;

	lookup->source = source_open(job, request->repository,
				     lookup->request->name, request, error);
	return lookup->source ? g_steal_pointer(&lookup) : NULL;
}

void lookup_free(struct lookup *lookup)
{
	if (!lookup)
		return;
	request_free(lookup->request);
	source_free(lookup->source);
	g_free(lookup->wish);
	g_free(lookup->label);
	g_free(lookup);
}

bool lookup_is_met_by(const struct lookup *lookup, const char *version)
{
	const char *build =
		lookup->pinned ? strchr(lookup->request->version, '+') : NULL;

	return !build || g_str_has_suffix(version, build);
}

struct lookup lookup_share_time(const struct lookup *lookup, char **urls)
{
	struct lookup attempt = *lookup;
	int64_t now = g_get_monotonic_time();

	attempt.job.deadline =
		now + (lookup->job.deadline - now) / g_strv_length(urls);
	return attempt;
}

struct shared_key lookup_shared_key(const struct lookup *lookup,
				    const char *version)
{
	return (struct shared_key){
		.repository = lookup->source->url,
		.name = lookup->request->name,
		.version = version,
		.credential = lookup->source->credential,
	};
}

struct credential *lookup_credential(const struct lookup *lookup,
				     const char *url, GError **error)
{
	const struct request stranger = { .remote = lookup->request->remote };

	return credentials_find(&lookup->job, url, &stranger, error);
}

bool lookup_may_serve(const struct lookup *lookup, const struct record *record)
{
	if (!record ||
	    (lookup->source->settings->enforce_digest && !record->vouched))
		return false;
	if (!*record->gate)
		return true;

	g_autoptr(credential_t) credential =
		lookup_credential(lookup, record->gate, NULL);
	return credential && strcmp(credential->scope, record->gate_scope) == 0;
}

struct record *lookup_recall(const struct lookup *lookup, struct choice *choice)
{
	*choice = (struct choice){ .wish = lookup->wish };

	g_autoptr(record_t) record =
		catalog_recall(lookup->job.cache, lookup->source->key.text,
			       lookup->request->name, choice);
	return lookup_may_serve(lookup, record) ? g_steal_pointer(&record)
						: NULL;
}

struct record *lookup_find(const struct lookup *lookup, const char *version)
{
	g_autoptr(record_t) record =
		catalog_find(lookup->job.cache, lookup->source->key.text,
			     lookup->request->name, version);

	return lookup_may_serve(lookup, record) ? g_steal_pointer(&record)
						: NULL;
}

struct resolution *lookup_serve(const struct lookup *lookup,
				const struct record *record,
				enum provenance provenance)
{
	const struct job *job = &lookup->job;
	g_autoptr(resolution_t) resolution = resolution_new(record, provenance);

	if (job_holds(job, &record->digest)) {
		resolution->lease = store_lease(job->cache, &record->digest);
		return resolution->lease < 0 ? NULL
					     : g_steal_pointer(&resolution);
	}

	g_autoptr(GError) error = NULL;
	resolution->archive = store_get(job->cache, &record->digest,
					&resolution->lease, &error);
	if (resolution->archive)
		return g_steal_pointer(&resolution);
	if (!error_is(error, CHARTFS_ERROR_NOT_FOUND))
		log_warning("cannot use the cached %s %s: %s", record->name,
			    record->version, error->message);
	return NULL;
}

void lookup_remember(const struct lookup *lookup, const struct record *record,
		     int64_t checked)
{
	const struct choice choice = { .wish = lookup->wish,
				       .checked = checked };
	g_autoptr(GError) error = NULL;

	if (!catalog_put(lookup->job.cache, record, &choice, &error))
		log_warning("cannot catalog %s %s: %s", record->name,
			    record->version, error->message);
}

struct resolution *resolution_new(const struct record *record,
				  enum provenance provenance)
{
	struct resolution *resolution = g_new0(struct resolution, 1);

	resolution->selected = g_strdup(record->version);
	resolution->file_name = g_strdup(record->file_name);
	if (record->url && url_kind(record->url) == URL_OCI && *record->stamp)
		resolution->manifest =
			g_strconcat("sha256:", record->stamp, NULL);
	resolution->digest = record->digest;
	resolution->lease = -1;
	resolution->provenance = provenance;
	return resolution;
}

void resolution_free(struct resolution *resolution)
{
	if (!resolution)
		return;
	g_free(resolution->selected);
	g_free(resolution->file_name);
	g_free(resolution->manifest);
	g_bytes_unref(resolution->archive);
	fd_close(&resolution->lease);
	g_free(resolution);
}
