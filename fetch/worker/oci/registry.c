#include "fetch/worker/oci/registry.h"

#include "base/config.h"
#include "base/error.h"
#include "base/json.h"
#include "base/text.h"
#include "base/timing.h"
#include "base/url.h"
#include "fetch/worker/common/progress.h"
#include "fetch/worker/common/ttl_table.h"
#include "fetch/worker/oci/headers.h"

#include <string.h>

#define MAX_TOKEN_REPLY (1 << 20)

/* An Authorization header, and how long it may be reused. */
struct challenge_answer {
	char *authorization;
	int64_t lifetime;
};

static bool is_valid_name(const char *name)
{
	return g_ascii_isalnum(*name) &&
	       !name[strspn(name, G_CSET_a_2_z G_CSET_DIGITS "._-/")] &&
	       !strstr(name, "//") && !g_str_has_suffix(name, "/");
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

static struct http_response *send_as(const struct registry *registry,
				     const struct http_request *request,
				     const char *authorization, GError **error)
{
	struct http_request copy = *request;

	copy.credential = &registry->credential;
	copy.authorization = authorization ? authorization : "";
	copy.allowed_origin = registry->origin;
	copy.optional = registry->role != REGISTRY_ORIGIN;
	return http_send(registry->job, &copy, error);
}

static char *wanted_scope(const struct registry *registry)
{
	return g_strdup_printf(
		"repository:%s:%s", registry->name,
		registry->role == REGISTRY_SHARED_PUSH ? "pull,push" : "pull");
}

static void add_parameter(GString *form, const char *name, const char *value)
{
	if (!value)
		return;
	g_string_append_printf(form, "%s%s=", form->len ? "&" : "", name);
	g_string_append_uri_escaped(form, value, NULL, false);
}

static char *token_form(const struct registry *registry,
			const struct challenge *challenge)
{
	const char *identity = registry->credential.identity_token;
	g_autofree char *scope = wanted_scope(registry);
	GString *form = g_string_new(NULL);

	add_parameter(form, "scope", scope);
	/* A proxy may know the repository by another name. */
	if (g_strcmp0(challenge->scope, scope) != 0)
		add_parameter(form, "scope", challenge->scope);
	add_parameter(form, "service", challenge->service);
	if (identity) {
		add_parameter(form, "client_id", "chartfs");
		add_parameter(form, "grant_type", "refresh_token");
		add_parameter(form, "refresh_token", identity);
	}
	return g_string_free(form, false);
}

static char *basic_authorization(const struct registry *registry)
{
	const struct login *login = &registry->credential.login;

	return login->password ? http_basic_authorization(login->username,
							  login->password)
			       : NULL;
}

static struct http_response *ask_for_token(const struct registry *registry,
					   const struct challenge *challenge,
					   GError **error)
{
	static const char *const form_headers[] = {
		"Content-Type: application/x-www-form-urlencoded", NULL
	};
	const char *realm = challenge->realm;
	g_autofree char *form = token_form(registry, challenge);
	g_autoptr(GBytes) body = g_bytes_new(form, strlen(form));
	g_autofree char *url =
		g_strconcat(realm, strchr(realm, '?') ? "&" : "?", form, NULL);
	g_autofree char *basic = basic_authorization(registry);
	struct http_request request = { .url = url,
					.max_size = MAX_TOKEN_REPLY,
					.limit_name = "token" };

	if (registry->credential.identity_token) {
		request.url = realm;
		request.headers = form_headers;
		request.body = body;
	}
	g_autoptr(http_response_t) response =
		send_as(registry, &request, basic, error);
	if (!response || response->status == HTTP_OK)
		return g_steal_pointer(&response);

	/* OAuth refuses with 400. A 404 here does not mean a missing chart. */
	if (response->status == HTTP_BAD_REQUEST)
		response->status = HTTP_UNAUTHORIZED;
	http_fail_status(response, realm, error);
	if (error && error_is(*error, CHARTFS_ERROR_NOT_FOUND))
		(*error)->code = CHARTFS_ERROR_UNAVAILABLE;
	return NULL;
}

static bool check_realm(const struct registry *registry, const char *realm,
			GError **error)
{
	g_autoptr(url_t) url = realm ? url_parse(realm, NULL) : NULL;

	if (!url)
		return fail(error, CHARTFS_ERROR_UNAVAILABLE,
			    "its challenge names no token service");
	if (!g_str_equal(url->scheme, "https") &&
	    g_str_has_prefix(registry->origin, "https:"))
		return fail(error, CHARTFS_ERROR_DENIED,
			    "its token service does not use https");
	return true;
}

static bool get_token(const struct registry *registry,
		      const struct challenge *challenge,
		      struct challenge_answer *answer, GError **error)
{
	if (!check_realm(registry, challenge->realm, error))
		return false;

	g_autoptr(http_response_t) response =
		ask_for_token(registry, challenge, error);
	if (!response)
		return false;

	json_auto_t *reply = json_read_object("", response->body, NULL);
	const char *token = json_member_text(reply, "access_token");
	if (!token)
		token = json_member_text(reply, "token");
	if (!token || text_has_control(token))
		return fail(error, CHARTFS_ERROR_UNAVAILABLE,
			    "its token service gave no token");

	json_int_t seconds =
		json_integer_value(json_member(reply, "expires_in"));
	if (seconds <= 0)
		seconds = DEFAULT_TOKEN_LIFETIME_S;
	answer->authorization = g_strconcat("Bearer ", token, NULL);
	answer->lifetime =
		MIN(seconds, MAX_TOKEN_LIFETIME_S) * G_TIME_SPAN_SECOND;
	return true;
}

/* Succeeds without an authorization if there is no credential to send. */
static bool answer_challenge(const struct registry *registry,
			     const struct http_response *response,
			     struct challenge_answer *answer, GError **error)
{
	g_auto(challenge_t) challenge = headers_challenge(
		http_response_header(response, "WWW-Authenticate"));

	if (challenge.scheme == CHALLENGE_BEARER)
		return get_token(registry, &challenge, answer, error);
	if (challenge.scheme == CHALLENGE_BASIC)
		answer->authorization = basic_authorization(registry);
	answer->lifetime = SECONDS(MAX_TOKEN_LIFETIME_S);
	return true;
}

/* Replaces *authorization, which was refused, with a new one or NULL. */
static bool renew(const struct registry *registry, const char *key,
		  const struct http_response *refusal, char **authorization,
		  GError **error)
{
	struct ttl_table *table = registry->job->ttl_table;
	if (!ttl_table_claim(table, key, job_deadline(registry->job)))
		return fail(error, CHARTFS_ERROR_TIMEOUT,
			    "no token came by the deadline");

	/* Another thread may have done the work while this one waited. */
	struct challenge_answer answer = { .authorization =
						   ttl_table_get(table, key) };
	bool done = true;
	if (!answer.authorization ||
	    g_strcmp0(answer.authorization, *authorization) == 0) {
		g_clear_pointer(&answer.authorization, g_free);
		done = answer_challenge(registry, refusal, &answer, error);
		if (answer.authorization)
			ttl_table_put(table, key, answer.authorization,
				      answer.lifetime);
	}
	ttl_table_release(table, key);

	g_free(*authorization);
	*authorization = answer.authorization;
	return done;
}

struct http_response *registry_send(const struct registry *registry,
				    const struct http_request *request,
				    GError **error)
{
	const struct credential *credential = &registry->credential;
	if (!url_same_origin(registry->origin, request->url))
		return send_as(registry, request, NULL, error);

	g_autofree char *scope = wanted_scope(registry);
	g_autofree char *key = g_strjoin(" ", "authorization", registry->origin,
					 scope, credential->scope, NULL);
	g_autofree char *authorization =
		credential->token
			? g_strconcat("Bearer ", credential->token, NULL)
			: ttl_table_get(registry->job->ttl_table, key);
	g_autoptr(http_response_t) response =
		send_as(registry, request, authorization, error);

	/* Answer only the registry's own challenge, not a blob store's. */
	if (!response || response->status != HTTP_UNAUTHORIZED ||
	    credential->token ||
	    !url_same_origin(registry->origin, response->url))
		return g_steal_pointer(&response);

	if (!renew(registry, key, response, &authorization, error)) {
		g_prefix_error(error,
			       "cannot log in to %s: ", registry->origin);
		return NULL;
	}
	return authorization ? send_as(registry, request, authorization, error)
			     : g_steal_pointer(&response);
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
