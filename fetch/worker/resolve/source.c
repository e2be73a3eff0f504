#include "fetch/worker/resolve/source.h"

#include "index/cache.h"

#include <string.h>

static char *chart_address(const char *repository, const char *name)
{
	return url_kind(repository) == URL_OCI
		       ? g_build_path("/", repository, name, NULL)
		       : g_strdup(repository);
}

struct source *source_open(const struct job *job, const char *repository,
			   const char *name, const struct request *request,
			   GError **error)
{
	g_autoptr(source_t) source = g_new0(struct source, 1);

	source->kind = url_kind(repository);
	source->url = url_identity(repository, error);
	if (!source->url)
		return NULL;
	source->shown = url_redact(source->url);
	source->address = chart_address(source->url, name);
	source->settings = config_source(job->config, source->address);
	if (!config_allows(job->config, source->address, error))
		return NULL;

	g_autofree char *with_userinfo = chart_address(repository, name);
	source->credential =
		credentials_find(job, with_userinfo, request, error);
	if (!source->credential)
		return NULL;

	/* A query may be a token. Public keys are alike in every cache. */
	source->is_private = *source->credential->scope ||
			     strcmp(source->url, source->shown) != 0;
	struct digest key = cache_key(
		source->url, source->credential->scope,
		source->is_private ? cache_salt(job->cache) : "", NULL);
	source->key = digest_hex(&key);
	return g_steal_pointer(&source);
}

void source_free(struct source *source)
{
	if (!source)
		return;
	g_free(source->url);
	g_free(source->shown);
	g_free(source->address);
	if (source->credential)
		credential_free(source->credential);
	g_free(source);
}
