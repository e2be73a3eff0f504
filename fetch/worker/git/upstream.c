#include "fetch/worker/git/upstream.h"

#include "base/config.h"
#include "base/error.h"
#include "base/git_ref.h"
#include "fetch/worker/git/ssh.h"
#include "index/cache.h"

static void route_free(void *data)
{
	struct git_route *route = data;

	g_free(route->location);
	url_free(route->url);
	g_free(route->path);
	if (route->credential)
		credential_free(route->credential);
	g_free(route);
}

static void replace(char **field, const char *value)
{
	if (!value)
		return;
	g_free(*field);
	*field = g_strdup(value);
}

static bool add_route(struct git_upstream *upstream, const struct job *job,
		      const struct git_access *access, GError **error)
{
	static const char *const schemes[] = { "https", "http", "ssh",
					       "git",	"file", NULL };
	g_autofree char *text = url_from_git_remote(access->remote);
	struct git_route *route = g_new0(struct git_route, 1);

	g_ptr_array_add(upstream->routes, route);
	route->url = url_parse(text, error);
	if (!route->url)
		return false;
	if (!g_strv_contains(schemes, route->url->scheme) || route->url->query)
		return fail(error, CHARTFS_ERROR_INVALID,
			    "a git repository's URL starts with https, http, "
			    "ssh, git or file, and has no query");

	route->location = url_identity(text, error);
	route->path = git_ref_server_path(access->remote, route->url);
	if (*route->path == '-')
		return fail(error, CHARTFS_ERROR_INVALID,
			    "a git repository's path cannot start with \"-\"");

	/* An SSH user name must not displace the configured key. */
	bool ssh = g_str_equal(route->url->scheme, "ssh");
	route->credential = credentials_find(job, ssh ? route->location : text,
					     access->request, error);
	if (!route->credential)
		return false;
	replace(&route->credential->ssh_key, access->ssh_key);
	replace(&route->credential->ssh_known_hosts, access->known_hosts);
	return true;
}

/* Appends everything that decides what the server lets this route see. */
static void append_secrets(GString *secrets, const struct git_route *route)
{
	if (!g_str_equal(route->url->scheme, "ssh")) {
		g_string_append(secrets, route->credential->scope);
		return;
	}

	g_autofree char *identity = git_ssh_identity(route);
	g_string_append_printf(secrets, "%s%s", identity,
			       *route->path == '/' ? "" : " in the home");
}

struct git_upstream *git_upstream_new(const struct job *job,
				      const struct git_access *access,
				      GError **error)
{
	g_autofree char *text = url_from_git_remote(access->remote);
	g_autoptr(git_upstream_t) upstream = g_new0(struct git_upstream, 1);

	upstream->routes = g_ptr_array_new_with_free_func(route_free);
	upstream->url = url_identity(text, error);
	if (!upstream->url || !config_allows(job->config, upstream->url, error))
		return NULL;

	/* The caller's own secrets are meant for the origin alone. */
	struct request anonymous = {
		.remote = access->request ? access->request->remote : NULL,
	};
	g_auto(GStrv) mirrors = config_mirrors(job->config, upstream->url);
	for (char **mirror = mirrors; mirror[1]; mirror++) {
		struct git_access other = { .remote = *mirror,
					    .request = &anonymous };
		if (!add_route(upstream, job, &other, error))
			return NULL;
	}
	if (!add_route(upstream, job, access, error))
		return NULL;

	g_autoptr(GString) secrets = g_string_new(NULL);
	for (unsigned i = 0; i < upstream->routes->len; i++)
		append_secrets(secrets, upstream->routes->pdata[i]);

	struct digest key =
		cache_key(cache_salt(job->cache), secrets->str, NULL);
	upstream->scope = g_strdup(secrets->len ? digest_hex(&key).text : "");
	return g_steal_pointer(&upstream);
}

void git_upstream_free(struct git_upstream *upstream)
{
	if (!upstream)
		return;
	g_free(upstream->url);
	g_free(upstream->scope);
	g_ptr_array_unref(upstream->routes);
	g_free(upstream);
}
