#include "fetch/worker/resolve/source.h"

#include "base/error.h"
#include "index/cache.h"

#include <string.h>

static const struct source_kind *const kinds[URL_KIND_COUNT] = {
	[URL_HELM] = &source_http,
	[URL_OCI] = &source_oci,
	[URL_GIT] = &source_git,
};

const struct source_kind *source_kind_find(const char *url, GError **error)
{
	const struct source_kind *kind = kinds[url_kind(url)];
	if (kind)
		return kind;

	g_autofree char *shown = url_redact(url);
	return fail_null(
		error, CHARTFS_ERROR_INVALID,
		"\"%.200s\" is not an http, https, oci or git+ repository",
		shown);
}

static char *chart_address(const struct source *source, const char *repository,
			   const char *name)
{
	return source->kind->url_per_chart
		       ? g_build_path("/", repository, name, NULL)
		       : g_strdup(repository);
}

void source_set_key(struct source *source, const struct cache *cache,
		    const char *scope)
{
	/* A URL's query may be a token. */
	source->is_private = *scope || strcmp(source->url, source->shown) != 0;

	struct digest key =
		cache_source_key(cache, source->url, scope, source->is_private);
	source->key = digest_hex(&key);
}

struct source *source_open(const struct job *job, const char *repository,
			   const char *name, const struct request *request,
			   GError **error)
{
	g_autoptr(source_t) source = g_new0(struct source, 1);

	source->kind = source_kind_find(repository, error);
	source->url = source->kind ? url_identity(repository, error) : NULL;
	if (!source->url)
		return NULL;
	source->shown = url_redact(source->url);
	if (!source->kind->list)
		return fail_null(error, CHARTFS_ERROR_INVALID,
				 "%s cannot be a mirror of a chart repository",
				 source->shown);
	source->address = chart_address(source, source->url, name);
	source->settings = config_source(job->config, source->address);
	source->signers = config_signers(job->config, source->address);
	if (!config_allows(job->config, source->address, error))
		return NULL;

	g_autofree char *with_userinfo =
		chart_address(source, repository, name);
	source->credential =
		credentials_find(job, with_userinfo, request, error);
	if (!source->credential) {
		error_set_step(error, STEP_LOGIN, NULL);
		return NULL;
	}

	source_set_key(source, job->cache, source->credential->scope);
	return g_steal_pointer(&source);
}

void source_free(struct source *source)
{
	if (!source)
		return;
	g_free(source->url);
	g_free(source->shown);
	g_free(source->address);
	credential_free(source->credential);
	g_free(source);
}
