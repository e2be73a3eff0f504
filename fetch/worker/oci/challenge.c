#include "fetch/worker/oci/challenge.h"

#include "base/error.h"
#include "base/json.h"
#include "base/text.h"
#include "base/timing.h"
#include "base/url.h"
#include "fetch/worker/oci/headers.h"

#include <string.h>

#define MAX_TOKEN_REPLY (1 << 20)

char *challenge_scope(const struct registry *registry)
{
	if (!*registry->name)
		return g_strdup("");
	return g_strdup_printf(
		"repository:%s:%s", registry->name,
		registry->role == REGISTRY_SHARED_PUSH ? "pull,push" : "pull");
}

static void add_parameter(GString *form, const char *name, const char *value)
{
	if (!value || !*value)
		return;
	g_string_append_printf(form, "%s%s=", form->len ? "&" : "", name);
	g_string_append_uri_escaped(form, value, NULL, false);
}

static char *token_form(const struct registry *registry,
			const struct credential *secret,
			const struct challenge *challenge)
{
	const char *identity = secret->identity_token;
	g_autofree char *scope = challenge_scope(registry);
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

static char *basic_authorization(const struct credential *secret)
{
	const struct login *login = &secret->login;

	return login->password ? http_basic_authorization(login->username,
							  login->password)
			       : NULL;
}

static struct http_response *ask_for_token(const struct registry *registry,
					   const struct credential *secret,
					   const struct challenge *challenge,
					   GError **error)
{
	static const char *const form_headers[] = {
		"Content-Type: application/x-www-form-urlencoded", NULL
	};
	const char *realm = challenge->realm;
	g_autofree char *form = token_form(registry, secret, challenge);
	g_autoptr(GBytes) body = g_bytes_new(form, strlen(form));
	g_autofree char *url =
		g_strconcat(realm, strchr(realm, '?') ? "&" : "?", form, NULL);
	g_autofree char *basic = basic_authorization(secret);
	struct http_request request = { .url = url,
					.max_size = MAX_TOKEN_REPLY,
					.limit_name = "token" };

	if (secret->identity_token) {
		request.url = realm;
		request.headers = form_headers;
		request.body = body;
	}
	g_autoptr(http_response_t) response =
		registry_send_as(registry, &request, basic, error);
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
		      const struct credential *secret,
		      const struct challenge *challenge,
		      struct challenge_answer *answer, GError **error)
{
	if (!check_realm(registry, challenge->realm, error))
		return false;

	g_autoptr(http_response_t) response =
		ask_for_token(registry, secret, challenge, error);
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

bool challenge_answer(const struct registry *registry, const char *header,
		      const struct credential *secret,
		      struct challenge_answer *answer, GError **error)
{
	g_auto(challenge_t) challenge = headers_challenge(header);

	answer->lifetime = SECONDS(MAX_TOKEN_LIFETIME_S);
	if (secret->token)
		answer->authorization =
			g_strconcat("Bearer ", secret->token, NULL);
	else if (challenge.scheme == CHALLENGE_BEARER)
		return get_token(registry, secret, &challenge, answer, error);
	else if (challenge.scheme == CHALLENGE_BASIC)
		answer->authorization = basic_authorization(secret);
	return true;
}
