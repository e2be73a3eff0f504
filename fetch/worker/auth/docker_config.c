/* Reads Docker's config.json, whose format Helm's registry config shares. */
#include "base/error.h"
#include "base/json.h"
#include "base/text.h"
#include "base/url.h"
#include "fetch/worker/auth/docker_helper.h"
#include "fetch/worker/auth/providers.h"

#include <string.h>

#define HUB_SERVER "https://index.docker.io/v1/"

/* The host in a key such as "https://host/v1/"; HUB_SERVER for Docker Hub. */
static char *registry_of(const char *key)
{
	static const char *const hub[] = { "docker.io", "index.docker.io",
					   "registry-1.docker.io", NULL };
	const char *separator = strstr(key, "://");
	const char *start = separator ? separator + strlen("://") : key;
	g_autofree char *host =
		g_ascii_strdown(start, (gssize)strcspn(start, "/"));

	return g_strdup(g_strv_contains(hub, host) ? HUB_SERVER : host);
}

static json_t *member_for(json_t *table, const char *server)
{
	json_t *value = json_object_get(table, server);

	for (void *next = json_object_iter(table); next && !value;
	     next = json_object_iter_next(table, next)) {
		g_autofree char *registry =
			registry_of(json_object_iter_key(next));
		if (g_str_equal(registry, server))
			value = json_object_iter_value(next);
	}
	return value;
}

static bool decode_auth(const char *auth, struct login *login)
{
	size_t size = 0;
	g_autofree char *bytes = (char *)g_base64_decode(auth, &size);
	g_autofree char *pair = g_strndup(bytes, size);
	const char *colon = strchr(pair, ':');
	if (!colon)
		return false;

	/* Drops the line end that "echo user:password | base64" leaves. */
	login->username = g_strndup(pair, colon - pair);
	login->password = g_strndup(colon + 1, strcspn(colon + 1, "\r\n"));
	return true;
}

static bool read_entry(json_t *entry, struct credential *found)
{
	const char *auth = json_member_text(entry, "auth");
	const char *username = json_member_text(entry, "username");
	const char *password = json_member_text(entry, "password");

	found->identity_token =
		g_strdup(json_member_text(entry, "identitytoken"));
	found->token = g_strdup(json_member_text(entry, "registrytoken"));
	if (credential_has_secret(found))
		return true;
	if (auth)
		return decode_auth(auth, &found->login);
	if (username && password) {
		found->login.username = g_strdup(username);
		found->login.password = g_strdup(password);
	}
	return true;
}

bool docker_config_find(const struct job *job, const char *path,
			const char *url, struct credential *found,
			GError **error)
{
	g_autoptr(url_t) parts = url_parse(url, error);
	g_autoptr(GBytes) text = parts ? text_read_bytes(path, error) : NULL;
	if (!text || g_bytes_get_size(text) == 0)
		return text != NULL;

	json_auto_t *root = json_read_object(path, text, error);
	if (!root)
		return false;

	g_autofree char *authority = url_authority(parts);
	g_autofree char *server = registry_of(authority);
	const char *helper = json_string_value(
		member_for(json_member(root, "credHelpers"), server));
	if (!helper)
		helper = json_member_text(root, "credsStore");
	if (helper && *helper)
		docker_helper_ask(job, path, helper, server, found);

	if (credential_has_secret(found) ||
	    read_entry(member_for(json_member(root, "auths"), server), found))
		return true;
	return fail(error, CHARTFS_ERROR_INVALID,
		    "%s: \"auth\" for %s is not user:password in base64", path,
		    server);
}
