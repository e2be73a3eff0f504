#include "fetch/worker/auth/credentials.h"

#include "base/argocd_env.h"
#include "base/config.h"
#include "base/digest.h"
#include "base/error.h"
#include "base/log.h"
#include "base/proxy_rules.h"
#include "base/text.h"
#include "base/url.h"
#include "fetch/worker/auth/argocd.h"
#include "fetch/worker/auth/project_use.h"
#include "fetch/worker/auth/providers.h"

#include <string.h>

void credential_free(struct credential *credential)
{
	if (!credential)
		return;
	g_free(credential->origin);
	login_clear(&credential->login);
	g_free(credential->token);
	g_free(credential->identity_token);
	g_free(credential->ssh_key);
	g_free(credential->ssh_known_hosts);
	g_free(credential->issuer);
	g_free(credential->project);
	g_free(credential->proxy);
	g_free(credential->no_proxy);
	g_clear_pointer(&credential->helpers, g_ptr_array_unref);
	g_clear_error(&credential->helper_error);
	g_free(credential->scope);
	g_free(credential);
}

bool credential_has_secret(const struct credential *credential)
{
	return credential->login.password || credential->token ||
	       credential->identity_token;
}

void credential_add_helper(struct credential *credential,
			   const struct docker_helper *helper)
{
	if (!credential->helpers)
		credential->helpers = g_ptr_array_new_with_free_func(
			(GDestroyNotify)docker_helper_free);
	g_ptr_array_add(credential->helpers,
			docker_helper_new(helper->config, helper->name,
					  helper->server));
}

char *credential_describe(const struct credential *credential)
{
	bool has_key = credential->login.key_file || credential->ssh_key;
	if (!credential->uses_helpers)
		return credential_has_secret(credential) || has_key
			       ? g_strdup(credential->provider)
			       : NULL;

	GString *names = g_string_new(NULL);
	for (unsigned i = 0; i < credential->helpers->len; i++) {
		const struct docker_helper *helper =
			credential->helpers->pdata[i];

		g_string_append_printf(names, "%sdocker-credential-%s",
				       i ? " or " : "", helper->name);
	}
	return g_string_free(names, false);
}

static void fill(char **field, const char *value)
{
	if (!*field)
		*field = g_strdup(value);
}

/* The first proxy wins, and the exemptions up to that point add up. */
static void merge_proxy(struct credential *into, const struct credential *from)
{
	if (into->proxy)
		return;
	into->proxy = g_strdup(from->proxy);
	into->proxy_from_config = from->proxy_from_config;
	if (from->no_proxy) {
		g_autofree char *earlier = into->no_proxy;
		into->no_proxy = g_strjoin(",", from->no_proxy, earlier, NULL);
	}
}

void credential_inherit_proxy(struct credential *credential,
			      const struct credential *from)
{
	/* A project's proxy must not get to see another's secret. */
	if (!from->project || !*credential->scope)
		merge_proxy(credential, from);
}

/* Copies the settings for reaching and verifying the server. */
static void merge_trust(struct credential *into, const struct credential *from)
{
	merge_proxy(into, from);
	fill(&into->login.ca_file, from->login.ca_file);
	fill(&into->ssh_known_hosts, from->ssh_known_hosts);
	into->login.insecure |= from->login.insecure;
	into->login.plain_http |= from->login.plain_http;
	into->login.pass_credentials |= from->login.pass_credentials;
}

/*
 * Copies the secrets that into lacks. A username and its password, or a
 * certificate and its key, always come from one place.
 */
static void merge_secrets(struct credential *into,
			  const struct credential *from)
{
	if (!credential_has_secret(into) && credential_has_secret(from)) {
		g_free(into->login.username);
		into->login.username = g_strdup(from->login.username);
		into->login.password = g_strdup(from->login.password);
		into->token = g_strdup(from->token);
		into->provider = from->provider;
		into->identity_token = g_strdup(from->identity_token);
	}
	for (unsigned i = 0; from->helpers && i < from->helpers->len; i++)
		credential_add_helper(into, from->helpers->pdata[i]);
	if (from->login.cert_file && from->login.key_file) {
		fill(&into->login.cert_file, from->login.cert_file);
		fill(&into->login.key_file, from->login.key_file);
	}
	fill(&into->ssh_key, from->ssh_key);
	if (!into->provider && (into->login.key_file || into->ssh_key))
		into->provider = from->provider;
}

static bool is_ssh(const struct url *url)
{
	return g_str_has_suffix(url->scheme, "ssh");
}

static void merge_request(struct credential *credential, const struct url *url,
			  const struct request *request)
{
	if (request) {
		/* As in Helm, a username or a password alone is ignored. */
		struct credential given = { .login = request->login,
					    .provider = "the caller" };
		if (!given.login.username || !*given.login.username ||
		    !given.login.password || !*given.login.password)
			given.login.password = NULL;
		merge_trust(credential, &given);
		merge_secrets(credential, &given);
	}

	/* Outside ssh, a user without a password is a token. */
	if (url->user && !credential_has_secret(credential)) {
		credential->login.username = g_strdup(url->user);
		credential->login.password = g_strdup(url->password);
		if (!is_ssh(url))
			fill(&credential->login.password, "");
		if (credential->login.password)
			credential->provider = "the URL";
	}
	credential->from_request =
		credential_has_secret(credential) || credential->login.key_file;
}

static bool read_secret(const struct named_file *file, char **value,
			GError **error)
{
	g_autoptr(GError) cause = NULL;

	if (file->path)
		*value = text_read_secret(file->path, &cause);
	if (cause)
		return fail(error, CHARTFS_ERROR_INVALID, "%s: %s", file->where,
			    cause->message);
	if (file->path && !**value)
		return fail(error, CHARTFS_ERROR_INVALID, "%s: %s is empty",
			    file->where, file->path);
	return true;
}

static bool merge_section(struct credential *credential,
			  const struct source_config *source, bool admitted,
			  GError **error)
{
	g_autoptr(credential_t) found = g_new0(struct credential, 1);
	found->login = (struct login){
		.username = g_strdup(source->username),
		.cert_file = g_strdup(source->cert.path),
		.key_file = g_strdup(source->key.path),
		.ca_file = g_strdup(source->ca.path),
		.insecure = source->insecure,
		.plain_http = source->plain_http,
		.pass_credentials = source->pass_credentials,
	};
	found->provider = "the [source] section";
	found->ssh_known_hosts = g_strdup(source->known_hosts.path);
	found->proxy = g_strdup(source->proxy);
	found->proxy_from_config = source->proxy != NULL;
	if (source->no_proxy)
		found->no_proxy = g_strjoinv(",", source->no_proxy);
	merge_trust(credential, found);
	if (!admitted)
		return true;

	/* With a username, the token is sent as the password. */
	char **token =
		source->username ? &found->login.password : &found->token;
	/* The caller's own secret wins, so these files need not exist then. */
	if (!credential_has_secret(credential) &&
	    (!read_secret(&source->password, &found->login.password, error) ||
	     !read_secret(&source->token, token, error)))
		return false;
	if (!read_secret(&source->ssh_key, &found->ssh_key, error))
		return false;
	merge_secrets(credential, found);
	if (!credential_has_secret(credential))
		fill(&credential->login.username, source->username);
	return true;
}

/* Applies "for" and "for-project". */
static bool is_admitted(const struct job *job, const char *url,
			const struct request *request)
{
	const struct source_config *rule =
		config_project_rule(job->config, url);
	const char *project = request ? request->project : NULL;

	if (!config_admits_remote(job->config, url,
				  request ? request->remote : NULL))
		return false;
	if (!rule)
		return true;
	if (config_admits_project(rule, project)) {
		project_use_grant(job);
		return true;
	}

	g_autofree char *listed = g_strjoinv(", ", rule->projects);
	g_autofree char *text =
		g_strdup_printf("the section at %s:%u has for-project = %.200s",
				job->config->path, rule->line, listed);
	project_use_withhold(job, text, project);
	return false;
}

/*
 * Whether a project's Secret could let the project read what is sent with it.
 * A project's members may write its Secrets.
 */
static bool may_intercept(const struct credential *found)
{
	return found->project && (found->proxy || found->login.insecure ||
				  found->login.plain_http);
}

static bool has_configured_secret(const struct credential *credential)
{
	return credential->ssh_key || (!credential->from_request &&
				       (credential_has_secret(credential) ||
					credential->login.key_file));
}

/* Clears *admitted if no later provider's secret may go with the result. */
static bool merge_argocd(const struct job *job, const struct request *request,
			 struct credential *credential, bool *admitted,
			 GError **error)
{
	const struct named_file *named =
		&job->config->credentials.argocd_secrets;
	if (!named->path)
		return true;

	g_autoptr(GError) cause = NULL;
	g_autoptr(credential_t) found = g_new0(struct credential, 1);
	found->provider = "argocd-secrets";
	if (!argocd_find(job, named->path, credential->origin, request, found,
			 &cause))
		return fail(error, CHARTFS_ERROR_INVALID, "%s: %s",
			    named->where, cause->message);

	if (may_intercept(found) && has_configured_secret(credential))
		return true;

	/* A Secret also matches spellings that a section for its URL misses. */
	bool is_respelled = found->origin &&
			    !url_has_prefix(credential->origin, found->origin);
	merge_trust(credential, found);
	if (*admitted &&
	    (!is_respelled || is_admitted(job, found->origin, request)))
		merge_secrets(credential, found);
	if (may_intercept(found))
		*admitted = credential->ambient = false;
	credential->project = g_steal_pointer(&found->project);
	if (credential->project)
		project_use_grant(job);
	return true;
}

/* Where a program keeps the user's own file. Either variable may be NULL. */
struct own_file {
	const char *variable;		/* names the file */
	const char *directory_variable; /* names its directory */
	const char *(*base)(void);	/* failing both: base/directory/name */
	const char *directory;
	const char *name;
};

static char *own_path(const struct own_file *own)
{
	const char *file = own->variable ? g_getenv(own->variable) : NULL;
	const char *directory = own->directory_variable
					? g_getenv(own->directory_variable)
					: NULL;

	if (file && *file)
		return g_strdup(file);
	if (directory && *directory)
		return g_build_filename(directory, own->name, NULL);
	return g_build_filename(own->base(), own->directory, own->name, NULL);
}

static bool is_repository(const struct url *url)
{
	return g_str_has_prefix(url->scheme, "http");
}

static bool is_registry(const struct url *url)
{
	return g_str_equal(url->scheme, "oci");
}

/* netrc names no scheme, so a manifest could otherwise pick plain HTTP. */
static bool is_secure_http(const struct url *url)
{
	return g_str_has_suffix(url->scheme, "https") ||
	       (g_str_has_suffix(url->scheme, "http") && url_is_loopback(url));
}

static const struct own_file own_repositories = { "HELM_REPOSITORY_CONFIG",
						  "HELM_CONFIG_HOME",
						  g_get_user_config_dir, "helm",
						  "repositories.yaml" };

#define NAMED(field) offsetof(struct credentials_config, field)

/* Other programs' files, in the order in which they are read. */
static const struct provider {
	const char *name; /* its key in [credentials] */
	provider_find *find;
	size_t named; /* where the config names the file */
	bool (*serves)(const struct url *url); /* NULL for every URL */
	bool only_secrets;	    /* skipped once a secret is found */
	const struct own_file *own; /* may be NULL */
} providers[] = {
	{ "helm-repositories", helm_repositories_find, NAMED(helm_repositories),
	  is_repository, false, &own_repositories },
	{ "helm-registry-config", docker_config_find, NAMED(helm_registry),
	  is_registry, true,
	  &(const struct own_file){ "HELM_REGISTRY_CONFIG", "HELM_CONFIG_HOME",
				    g_get_user_config_dir, "helm",
				    "registry/config.json" } },
	{ "docker-config", docker_config_find, NAMED(docker), is_registry, true,
	  &(const struct own_file){ NULL, "DOCKER_CONFIG", g_get_home_dir,
				    ".docker", "config.json" } },
	{ "netrc", netrc_find, NAMED(netrc), is_secure_http, true,
	  &(const struct own_file){ "NETRC", NULL, g_get_home_dir, "",
				    ".netrc" } },
};

static bool is_ambient(const struct job *job)
{
	return job->ambient && job->config->credentials.ambient;
}

/* A broken file that nobody asked chartfs to read must not stop a build. */
static void ignore_own_file(const GError *error)
{
	if (error && !error_is(error, CHARTFS_ERROR_NOT_FOUND))
		log_warning("%s; going on without it", error->message);
}

static const struct named_file *named_file_of(const struct job *job,
					      const struct provider *provider)
{
	return G_STRUCT_MEMBER_P(&job->config->credentials, provider->named);
}

/* The file that the config names, or else the user's own; or NULL. */
static char *provider_path(const struct job *job,
			   const struct provider *provider)
{
	const char *path = named_file_of(job, provider)->path;

	return !path && provider->own && is_ambient(job)
		       ? own_path(provider->own)
		       : g_strdup(path);
}

static bool merge_provider(const struct job *job,
			   const struct provider *provider,
			   const struct url *url, struct credential *credential,
			   bool admitted, GError **error)
{
	if ((provider->serves && !provider->serves(url)) ||
	    (provider->only_secrets && credential_has_secret(credential)))
		return true;

	const struct named_file *named = named_file_of(job, provider);
	g_autofree char *path = provider_path(job, provider);
	if (!path)
		return true;

	g_autoptr(GError) cause = NULL;
	g_autoptr(credential_t) found = g_new0(struct credential, 1);
	found->provider = provider->name;
	if (provider->find(job, path, credential->origin, found, &cause)) {
		merge_trust(credential, found);
		if (admitted)
			merge_secrets(credential, found);
	} else if (named->path) {
		return fail(error, CHARTFS_ERROR_INVALID, "%s: %s",
			    named->where, cause->message);
	}
	ignore_own_file(cause);
	return true;
}

static void fill_if_exists(char **field, const char *directory,
			   const char *name)
{
	g_autofree char *path = g_build_filename(directory, name, NULL);

	if (g_file_test(path, G_FILE_TEST_IS_REGULAR))
		fill(field, path);
}

static void merge_host_files(const struct job *job, const struct url *url,
			     struct credential *credential)
{
	const struct credentials_config *named = &job->config->credentials;

	if (named->argocd_tls.path)
		fill_if_exists(&credential->login.ca_file,
			       named->argocd_tls.path, url->host);
	fill(&credential->ssh_known_hosts, named->known_hosts.path);
}

static bool is_plain_http(const struct url *url, const struct login *login)
{
	return is_registry(url) ? login->plain_http
				: g_str_has_suffix(url->scheme, "http");
}

/*
 * Argo CD hands a Secret's proxy to the stand-in in the environment, and does
 * not say which project wrote it. Where no certificate is checked, that proxy
 * can forge the origin, so it becomes part of the credential.
 */
static void merge_forging_proxy(const struct url *url,
				struct credential *credential)
{
	g_auto(GStrv) environment = g_get_environ();
	const struct credential given = {
		.proxy = (char *)argocd_env_secret_proxy(environment),
		.no_proxy = (char *)g_environ_getenv(environment, "no_proxy"),
	};
	if (!given.proxy || credential->proxy)
		return;

	bool is_direct = url_is_loopback(url) ||
			 no_proxy_covers(given.no_proxy, url) ||
			 no_proxy_covers(credential->no_proxy, url);
	/* "insecure" also covers redirects, which may take the proxy. */
	credential->proxy_may_forge =
		credential->login.insecure ||
		(is_plain_http(url, &credential->login) && !is_direct);
	if (credential->proxy_may_forge)
		merge_proxy(credential, &given);
}

/* The lengths keep ("ab", "c") apart from ("a", "bc"). */
static void append_field(GString *text, const char *value)
{
	if (value)
		g_string_append_printf(text, "%zu:%s", strlen(value), value);
	g_string_append_c(text, ',');
}

static char *make_scope(const struct job *job, const struct url *url,
			const struct credential *credential, GError **error)
{
	const struct login *login = &credential->login;
	if (!credential_has_secret(credential) && !login->key_file &&
	    !credential->ssh_key && !credential->project &&
	    !credential->proxy_may_forge)
		return g_strdup("");

	g_autoptr(GError) cause = NULL;
	g_autofree char *key =
		login->key_file ? text_read_secret(login->key_file, &cause)
				: NULL;
	if (cause)
		return fail_null(error, CHARTFS_ERROR_INVALID, "%s",
				 cause->message);

	g_autoptr(GString) text = g_string_new(NULL);
	append_field(text, job->salt);
	append_field(text, url->host);
	append_field(text, login->username);
	append_field(text, key);
	append_field(text, credential->ssh_key);
	append_field(text, credential->issuer);
	if (!credential->issuer) {
		append_field(text, login->password);
		append_field(text, credential->token);
		append_field(text, credential->identity_token);
	}
	/* Even with no secret, a project's proxy could forge the origin. */
	if (credential->project)
		append_field(text, credential->project);
	if (credential->proxy_may_forge)
		append_field(text, credential->proxy);

	struct digest digest = digest_of(text->str, text->len);
	return g_strdup(digest_hex(&digest).text);
}

struct credential *credentials_find(const struct job *job, const char *url,
				    const struct request *request,
				    GError **error)
{
	g_autofree char *as_url = url_from_git_remote(url);
	g_autoptr(url_t) parts = url_parse(as_url, error);
	if (!parts)
		return NULL;

	g_autoptr(credential_t) credential = g_new0(struct credential, 1);
	bool admitted = is_admitted(job, as_url, request);
	credential->origin = url_format(parts);
	credential->ambient = admitted && is_ambient(job);
	merge_request(credential, parts, request);
	if (!merge_section(credential, config_source(job->config, as_url),
			   admitted, error) ||
	    !merge_argocd(job, request, credential, &admitted, error))
		return NULL;

	for (size_t i = 0; i < G_N_ELEMENTS(providers); i++)
		if (!merge_provider(job, &providers[i], parts, credential,
				    admitted, error))
			return NULL;
	merge_host_files(job, parts, credential);
	merge_forging_proxy(parts, credential);

	if (credential->token && text_has_control(credential->token))
		return fail_null(error, CHARTFS_ERROR_INVALID,
				 "the token for %s is not one line of text",
				 parts->host);
	credential->scope = make_scope(job, parts, credential, error);
	return credential->scope ? g_steal_pointer(&credential) : NULL;
}

char *credential_scope(const struct job *job,
		       const struct credential *credential)
{
	g_autoptr(url_t) url = url_parse(credential->origin, NULL);

	return url ? make_scope(job, url, credential, NULL) : NULL;
}

char **credentials_registry_configs(const struct job *job)
{
	g_autoptr(GStrvBuilder) paths = g_strv_builder_new();

	for (size_t i = 0; i < G_N_ELEMENTS(providers); i++) {
		g_autofree char *path = provider_path(job, &providers[i]);
		if (path && providers[i].find == docker_config_find)
			g_strv_builder_add(paths, path);
	}
	return g_strv_builder_end(paths);
}

char **credentials_repositories(const struct job *job)
{
	g_autofree char *path =
		g_strdup(job->config->credentials.helm_repositories.path);
	/* The names that the mount's owner has added mean nothing to a caller.
	 */
	if (!path && is_ambient(job) && !job->repositories)
		path = own_path(&own_repositories);

	g_autoptr(GError) error = NULL;
	char **list = path ? helm_repositories_list(job, path, &error) : NULL;
	ignore_own_file(error);
	return list ?: g_new0(char *, 1);
}

static char *find_url(char **repositories, const char *name)
{
	for (char **pair = repositories; pair && *pair; pair += 2)
		if (g_str_equal(pair[0], name))
			return g_strdup(pair[1]);
	return NULL;
}

static char *find_argocd_url(const struct job *job, const char *name)
{
	const char *path = job->config->credentials.argocd_secrets.path;
	g_autoptr(GError) error = NULL;
	char *url =
		path ? argocd_repository_url(path, name, job->project, &error)
		     : NULL;

	ignore_own_file(error);
	return url;
}

char *credentials_repository_url(const struct job *job, const char *name)
{
	g_auto(GStrv) list = credentials_repositories(job);

	return find_url(job->repositories, name) ?: find_url(list, name) ?: find_argocd_url(job, name);
}
