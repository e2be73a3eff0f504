/* Answers CALL_DIAGNOSE: makes an ordinary fetch, and reports how it went. */
#include "fetch/worker/serve.h"

#include "base/config.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/git_ref.h"
#include "base/proxy_rules.h"
#include "fetch/protocol/diagnosis.h"
#include "fetch/worker/auth/helper_login.h"
#include "fetch/worker/auth/project_use.h"
#include "fetch/worker/common/mirrors.h"
#include "fetch/worker/common/scheduler.h"
#include "fetch/worker/git/upstream.h"
#include "fetch/worker/http/proxy.h"

/* The URL by which the config knows what request asks for. */
static char *address_of(const struct request *request)
{
	const char *url = request->repository;
	if (url_kind(url) == URL_OCI)
		return g_build_path("/", url, request->name, NULL);

	g_autoptr(git_ref_t) reference =
		url_kind(url) == URL_GIT ? git_ref_parse(url, NULL) : NULL;
	return url_from_git_remote(reference ? reference->repository : url);
}

static char *find_proxy(const struct job *job,
			const struct credential *credential, const char *text)
{
	g_autoptr(url_t) url = url_parse(text, NULL);
	g_autofree char *proxy = NULL;
	if (!url)
		return NULL;

	if (url_kind(text) == URL_OCI) {
		g_free(url->scheme);
		url->scheme = g_strdup(credential->login.plain_http ? "http"
								    : "https");
	}
	if (!proxy_for(job->config, credential, url, &proxy, NULL))
		return g_strdup("(malformed)");
	return proxy ? proxy_url_redact(proxy) : NULL;
}

/* Finds the credential and the proxy again, as the fetch did. */
static struct attempt *add_attempt(GPtrArray *diagnosis, const struct job *job,
				   const struct request *request,
				   const char *url, const char *git_proxy,
				   const GError *error)
{
	struct attempt *attempt = diagnosis_add(diagnosis);
	g_autoptr(credential_t) credential =
		error_step(error) == STEP_CONFIG
			? NULL
			: credentials_find(job, url, request, NULL);
	g_autofree char *canonical = url_identity(url, NULL);

	attempt->url = url_redact(canonical ?: url);
	attempt->error = error ? g_error_copy(error) : NULL;
	if (credential) {
		git_upstream_set_proxy(credential, git_proxy);
		helper_login_try(job, credential, NULL);
		attempt->proxy = find_proxy(job, credential, url);
		attempt->credential = credential_describe(credential);
	}
	return attempt;
}

static bool has_failed(const GPtrArray *mirrors, const char *url)
{
	for (unsigned i = 0; i < mirrors->len; i++) {
		const struct failed_mirror *mirror = mirrors->pdata[i];

		if (url_has_prefix(url, mirror->url) &&
		    url_has_prefix(mirror->url, url))
			return true;
	}
	return false;
}

/* The mirror that a fetch which succeeded came from; NULL for the origin. */
static char *find_serving_mirror(const struct job *job, const char *address)
{
	g_auto(GStrv) urls = config_mirrors(job->config, address);

	for (char **url = urls; url[1]; url++)
		if (!has_failed(job->failed_mirrors, *url))
			return g_strdup(*url);
	return NULL;
}

static GVariant *report(const struct job *job, const struct request *request,
			const char *git_proxy, const char *version,
			const GError *error)
{
	const struct request without_login = { .remote = request->remote };
	g_autoptr(GPtrArray) diagnosis = diagnosis_new();

	for (unsigned i = 0; i < job->failed_mirrors->len; i++) {
		const struct failed_mirror *failed =
			job->failed_mirrors->pdata[i];

		add_attempt(diagnosis, job, &without_login, failed->url, NULL,
			    failed->error)
			->is_mirror = true;
	}

	g_autofree char *address = address_of(request);
	g_autofree char *mirror =
		error ? NULL : find_serving_mirror(job, address);
	struct attempt *last = add_attempt(
		diagnosis, job, mirror ? &without_login : request,
		mirror ?: address, mirror ? NULL : git_proxy, error);
	last->is_mirror = mirror != NULL;
	last->version = g_strdup(version);
	return diagnosis_to_variant(diagnosis);
}

GVariant *serve_diagnosis(const struct job *job, GVariant *arguments,
			  int *fd G_GNUC_UNUSED, GError **error G_GNUC_UNUSED)
{
	g_autoptr(GVariant) packed = NULL;
	g_autoptr(GVariant) git_call = NULL;
	g_autofree char *git_proxy = NULL;
	g_variant_get(arguments, DIAGNOSE_CALL_TYPE, &packed, &git_call,
		      &git_proxy);

	g_autoptr(request_t) request = request_from_variant(packed);
	g_autoptr(GPtrArray) failed_mirrors = mirrors_list_new();
	struct job diagnosing = *job;
	diagnosing.failed_mirrors = failed_mirrors;
	job_set_origin(job, request->repository);

	g_autoptr(GError) failure = NULL;
	g_autoptr(resolution_t) resolution = NULL;
	if (git_call) {
		autofd int lease = -1;
		GVariant *reply =
			serve_git(&diagnosing, git_call, &lease, &failure);

		if (reply)
			g_variant_unref(g_variant_take_ref(reply));
	} else {
		resolution = resolve_chart(&diagnosing, request, &failure);
	}

	project_use_explain(job->project_use, failure);
	return report(&diagnosing, request, git_proxy,
		      resolution ? resolution->selected : NULL, failure);
}
