#include "fetch/worker/oci/registry.h"

#include "base/config.h"
#include "base/error.h"
#include "base/timing.h"
#include "base/url.h"
#include "fetch/worker/auth/helper_login.h"
#include "fetch/worker/common/progress.h"
#include "fetch/worker/common/ttl_table.h"
#include "fetch/worker/oci/challenge.h"

#include <string.h>

#define MAX_LOGIN_REPLY (1 << 20)

static bool is_valid_name(const char *name)
{
	return g_ascii_isalnum(*name) &&
	       !name[strspn(name, G_CSET_a_2_z G_CSET_DIGITS "._-/")] &&
	       !strstr(name, "//") && !g_str_has_suffix(name, "/");
}

static struct registry *registry_new(const struct job *job,
				     const struct url *url,
				     const struct credential *credential,
				     enum registry_role role)
{
	struct registry *registry = g_new0(struct registry, 1);
	registry->job = job;
	registry->role = role;
	registry->name = g_strdup(url->path + 1);
	if (credential)
		registry->credential = *credential;

	g_autofree char *authority = url_authority(url);
	registry->origin = g_strconcat(
		registry->credential.login.plain_http ? "http://" : "https://",
		g_str_equal(authority, "docker.io") ? "registry-1.docker.io"
						    : authority,
		NULL);
	registry->credential.origin = registry->origin;
	registry->credential.login.pass_credentials = false;
	return registry;
}

struct registry *registry_open(const struct job *job, const char *repository,
			       const struct credential *credential,
			       enum registry_role role, GError **error)
{
	g_autoptr(url_t) url = url_parse(repository, error);
	if (!url || (role == REGISTRY_ORIGIN &&
		     !config_allows(job->config, repository, error)))
		return NULL;
	if (!g_str_equal(url->scheme, "oci") || url->query ||
	    !is_valid_name(url->path + 1)) {
		g_autofree char *shown = url_redact(repository);
		return fail_null(
			error, CHARTFS_ERROR_INVALID,
			"%s is not oci://host/name with a name in lower case",
			shown);
	}
	return registry_new(job, url, credential, role);
}

void registry_free(struct registry *registry)
{
	if (!registry)
		return;
	g_free(registry->origin);
	g_free(registry->name);
	g_free(registry);
}

char *registry_url(const struct registry *registry, const char *kind,
		   const char *reference)
{
	return g_strdup_printf("%s/v2/%s/%s/%s", registry->origin,
			       registry->name, kind, reference);
}

struct http_response *registry_send_as(const struct registry *registry,
				       const struct http_request *request,
				       const char *authorization,
				       GError **error)
{
	struct http_request copy = *request;

	copy.credential = &registry->credential;
	copy.authorization = authorization ? authorization : "";
	copy.allowed_origin = registry->origin;
	copy.optional = registry->role != REGISTRY_ORIGIN;
	return http_send(registry->job, &copy, error);
}

/* One request, which is sent again each time that its login is renewed. */
struct exchange {
	const struct registry *registry;
	char *key;	     /* of the authorization, in the job's ttl_table */
	char *authorization; /* the last that was sent, or NULL */
	struct http_response *response; /* the answer to that */
	int64_t started;
	/* When a helper gave the login that was last tried; 0 if not known. */
	int64_t login_time;
	GError *helper_error; /* why no helper gave one */
};

static void exchange_clear(struct exchange *exchange)
{
	g_free(exchange->key);
	g_free(exchange->authorization);
	http_response_free(exchange->response);
	g_clear_error(&exchange->helper_error);
}

typedef struct exchange exchange_t;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(exchange_t, exchange_clear)

/* Whether the registry itself, not a blob store, refuses the last request. */
static bool is_refused(const struct exchange *exchange)
{
	const struct http_response *response = exchange->response;

	/* Some registries report an expired token with 403. */
	return (response->status == HTTP_UNAUTHORIZED ||
		(response->status == HTTP_FORBIDDEN &&
		 exchange->authorization)) &&
	       url_same_origin(exchange->registry->origin, response->url);
}

/* The refusal's challenge; or, as a 403 seldom has one, the one before. */
static char *find_challenge(const struct exchange *exchange)
{
	struct ttl_table *table = exchange->registry->job->ttl_table;
	g_autofree char *key = g_strconcat("challenge ", exchange->key, NULL);
	char *header = g_strdup(http_response_header(exchange->response,
						     "WWW-Authenticate"))
			       ?: ttl_table_get(table, key);

	/* It has to outlast the token that answers it. */
	if (header)
		ttl_table_put(table, key, header,
			      2 * SECONDS(MAX_TOKEN_LIFETIME_S));
	return header;
}

/* A helper's login, given at not_before or later; or NULL. */
static struct credential *ask_helpers(struct exchange *exchange,
				      int64_t not_before)
{
	const struct registry *registry = exchange->registry;
	if (!registry->credential.uses_helpers)
		return NULL;

	g_clear_error(&exchange->helper_error);
	return helper_login_get(registry->job, &registry->credential,
				not_before, job_deadline(registry->job),
				&exchange->login_time, &exchange->helper_error);
}

/* Sets *fresh to an authorization, or to NULL if there is nothing to send. */
static bool log_in(struct exchange *exchange, int64_t not_before, char **fresh,
		   GError **error)
{
	const struct registry *registry = exchange->registry;
	g_autoptr(credential_t) login = ask_helpers(exchange, not_before);

	/* The helper may have left no time to try another credential. */
	if (exchange->helper_error &&
	    g_get_monotonic_time() >= job_deadline(registry->job))
		return true;

	g_autofree char *header = find_challenge(exchange);
	struct challenge_answer answer = { 0 };
	if (!challenge_answer(registry, header, login ?: &registry->credential,
			      &answer, error))
		return false;

	/* An anonymous token must not outlast the failure of a helper. */
	if (exchange->helper_error)
		answer.lifetime = MIN(answer.lifetime, HELPER_FAILURE_LIFETIME);
	if (answer.authorization)
		ttl_table_put(registry->job->ttl_table, exchange->key,
			      answer.authorization, answer.lifetime);
	*fresh = answer.authorization;
	return true;
}

/* Like log_in(), but takes what another thread has got in the meantime. */
static bool renew(struct exchange *exchange, int64_t not_before, char **fresh,
		  GError **error)
{
	const struct job *job = exchange->registry->job;
	if (!ttl_table_claim(job->ttl_table, exchange->key, job_deadline(job)))
		return fail(error, CHARTFS_ERROR_TIMEOUT,
			    "no token came by the deadline");

	bool done = true;
	*fresh = ttl_table_get(job->ttl_table, exchange->key);
	if (!*fresh || g_strcmp0(*fresh, exchange->authorization) == 0) {
		g_clear_pointer(fresh, g_free);
		done = log_in(exchange, not_before, fresh, error);
	}
	ttl_table_release(job->ttl_table, exchange->key);
	return done;
}

/* Takes authorization. */
static bool send_with(struct exchange *exchange,
		      const struct http_request *request, char *authorization,
		      GError **error)
{
	g_free(exchange->authorization);
	exchange->authorization = authorization;
	http_response_free(exchange->response);
	exchange->response = registry_send_as(exchange->registry, request,
					      authorization, error);
	return exchange->response != NULL;
}

/* Sends a refused request again, if there is something new to send it with. */
static bool retry(struct exchange *exchange, const struct http_request *request,
		  int64_t not_before, GError **error)
{
	g_autofree char *fresh = NULL;

	if (!renew(exchange, not_before, &fresh, error)) {
		g_prefix_error(error, "cannot log in to %s: ",
			       exchange->registry->origin);
		error_set_step(error, STEP_LOGIN, NULL);
		return false;
	}
	return !fresh || g_strcmp0(fresh, exchange->authorization) == 0 ||
	       send_with(exchange, request, g_steal_pointer(&fresh), error);
}

/* Whether a helper might give a newer login than the one that was refused. */
static bool may_have_expired(const struct exchange *exchange)
{
	return exchange->registry->credential.uses_helpers &&
	       !exchange->helper_error &&
	       exchange->login_time < exchange->started;
}

/* Whether the registry, or else its token service, has refused the login. */
static bool is_denied(const struct exchange *exchange, const GError *cause)
{
	return cause ? error_is(cause, CHARTFS_ERROR_DENIED)
		     : is_refused(exchange);
}

/* A helper that gave no login is the real cause of a refusal. */
static void blame_helper(const struct exchange *exchange, GError **cause)
{
	const struct registry *registry = exchange->registry;
	const GError *reason =
		exchange->helper_error ?: registry->credential.helper_error;
	if (!reason)
		return;

	g_clear_error(cause);
	error_set(cause,
		  error_is(reason, CHARTFS_ERROR_TIMEOUT)
			  ? CHARTFS_ERROR_TIMEOUT
			  : CHARTFS_ERROR_DENIED,
		  "cannot log in to %s (HTTP %ld): %s", registry->origin,
		  exchange->response->status, reason->message);
	error_inherit_step(cause, reason);
}

/* Answers a refusal. A second refusal is an error only if a helper failed. */
static bool answer_refusal(struct exchange *exchange,
			   const struct http_request *request, GError **error)
{
	GError *cause = NULL;

	retry(exchange, request, 0, &cause);
	if (exchange->response && is_denied(exchange, cause) &&
	    may_have_expired(exchange)) {
		g_clear_error(&cause);
		retry(exchange, request, exchange->started, &cause);
	}
	if (exchange->response && is_denied(exchange, cause))
		blame_helper(exchange, &cause);
	if (cause)
		g_propagate_error(error, cause);
	return !cause;
}

struct http_response *registry_send(const struct registry *registry,
				    const struct http_request *request,
				    GError **error)
{
	const struct credential *credential = &registry->credential;
	if (!url_same_origin(registry->origin, request->url))
		return registry_send_as(registry, request, NULL, error);
	if (credential->token && !credential->uses_helpers) {
		g_autofree char *bearer =
			g_strconcat("Bearer ", credential->token, NULL);
		return registry_send_as(registry, request, bearer, error);
	}

	g_autofree char *scope = challenge_scope(registry);
	g_auto(exchange_t) exchange = {
		.registry = registry,
		.key = g_strjoin(" ", "authorization", registry->origin, scope,
				 credential->scope, NULL),
		.started = g_get_monotonic_time(),
	};
	if (!send_with(&exchange, request,
		       ttl_table_get(registry->job->ttl_table, exchange.key),
		       error) ||
	    (is_refused(&exchange) &&
	     !answer_refusal(&exchange, request, error)))
		return NULL;
	return g_steal_pointer(&exchange.response);
}

struct http_response *registry_expect(const struct registry *registry,
				      const struct http_request *request,
				      enum http_status expected, GError **error)
{
	g_autoptr(http_response_t) response =
		registry_send(registry, request, error);

	if (response && response->status != expected) {
		http_fail_status(response, request->url, error);
		return NULL;
	}
	return g_steal_pointer(&response);
}

bool registry_log_in(const struct job *job, const struct credential *credential,
		     GError **error)
{
	g_autoptr(url_t) url = url_parse(credential->origin, error);
	if (!url || !config_allows(job->config, credential->origin, error))
		return false;

	g_autoptr(registry_t) registry =
		registry_new(job, url, credential, REGISTRY_ORIGIN);
	g_autofree char *base = g_strconcat(registry->origin, "/v2/", NULL);
	const struct http_request request = { .url = base,
					      .max_size = MAX_LOGIN_REPLY,
					      .limit_name = "login" };
	g_autoptr(http_response_t) response =
		registry_expect(registry, &request, HTTP_OK, error);
	return response != NULL;
}
