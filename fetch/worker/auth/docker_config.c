/* Reads Docker's config.json, whose format Helm's registry config shares. */
#include "fetch/worker/auth/docker_config.h"

#include "base/error.h"
#include "base/json.h"
#include "base/text.h"
#include "base/url.h"
#include "fetch/worker/auth/providers.h"

#include <string.h>

#define HUB_SERVER "https://index.docker.io/v1/"

/* The longest host name, and a port. */
#define MAX_SERVER_LENGTH (253 + sizeof(":65535"))

struct docker_helper *docker_helper_new(const char *config, const char *name,
					const char *server)
{
	struct docker_helper *helper = g_new(struct docker_helper, 1);

	*helper = (struct docker_helper){ g_strdup(config), g_strdup(name),
					  g_strdup(server) };
	return helper;
}

void docker_helper_free(struct docker_helper *helper)
{
	if (!helper)
		return;
	g_free(helper->config);
	g_free(helper->name);
	g_free(helper->server);
	g_free(helper);
}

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

/* An empty file counts as an empty object. */
static json_t *read_config(const char *path, GError **error)
{
	g_autoptr(GBytes) text = text_read_bytes(path, error);
	if (!text)
		return NULL;
	return g_bytes_get_size(text) ? json_read_object(path, text, error)
				      : json_object();
}

/* Manifests choose the server, and a helper may be a careless script. */
static bool is_server(const char *text)
{
	size_t length = strspn(text, G_CSET_a_2_z G_CSET_DIGITS ".-_:[]");

	return g_str_equal(text, HUB_SERVER) ||
	       (length > 0 && length < MAX_SERVER_LENGTH && !text[length] &&
		*text != '-');
}

/*
 * The helper's name, or NULL. An empty name in "credHelpers"
 * exempts a registry from "credsStore".
 */
static const char *helper_for(json_t *root, const char *server)
{
	const char *name = json_string_value(member_for(
				   json_member(root, "credHelpers"), server))
				   ?: json_member_text(root, "credsStore");

	return name && *name && is_server(server) ? name : NULL;
}

bool docker_config_names(const struct docker_helper *helper)
{
	json_auto_t *root = read_config(helper->config, NULL);

	return g_strcmp0(helper_for(root, helper->server), helper->name) == 0;
}

bool docker_config_names_any(const char *path)
{
	json_auto_t *root = read_config(path, NULL);

	return json_member_text(root, "credsStore") ||
	       json_object_size(json_member(root, "credHelpers")) > 0;
}

bool docker_config_find(G_GNUC_UNUSED const struct job *job, const char *path,
			const char *url, struct credential *found,
			GError **error)
{
	g_autoptr(url_t) parts = url_parse(url, error);
	json_auto_t *root = parts ? read_config(path, error) : NULL;
	if (!root)
		return false;

	g_autofree char *authority = url_authority(parts);
	g_autofree char *server = registry_of(authority);
	const char *helper = helper_for(root, server);
	if (helper)
		credential_add_helper(
			found, &(struct docker_helper){
				       (char *)path, (char *)helper, server });

	/* A damaged entry must not keep the helper from being asked. */
	if (read_entry(member_for(json_member(root, "auths"), server), found) ||
	    helper)
		return true;
	return fail(error, CHARTFS_ERROR_INVALID,
		    "%s: \"auth\" for %s is not user:password in base64", path,
		    server);
}
