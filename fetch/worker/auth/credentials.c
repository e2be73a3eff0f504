#include "fetch/worker/auth/credentials.h"

#include "base/config.h"
#include "base/digest.h"
#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "base/url.h"
#include "fetch/worker/auth/argocd.h"
#include "fetch/worker/auth/docker_config.h"
#include "fetch/worker/auth/helm_repositories.h"
#include "fetch/worker/auth/netrc.h"

#include <string.h>

void credential_free(struct credential *credential)
{
	if (!credential)
		return;
	g_free(credential->origin);
	g_free(credential->login.username);
	g_free(credential->login.password);
	g_free(credential->login.cert_file);
	g_free(credential->login.key_file);
	g_free(credential->login.ca_file);
	g_free(credential->token);
	g_free(credential->identity_token);
	g_free(credential->ssh_key);
	g_free(credential->ssh_known_hosts);
	g_free(credential->issuer);
	g_free(credential->scope);
	g_free(credential);
}

bool credential_has_secret(const struct credential *credential)
{
	return credential->login.password || credential->token ||
	       credential->identity_token;
}

static void fill(char **field, const char *value)
{
	if (!*field)
		*field = g_strdup(value);
}

/* Takes how to reach and recognise the server, which is no secret. */
static void merge_trust(struct credential *into, const struct credential *from)
{
	fill(&into->login.ca_file, from->login.ca_file);
	fill(&into->ssh_known_hosts, from->ssh_known_hosts);
	into->login.insecure |= from->login.insecure;
	into->login.plain_http |= from->login.plain_http;
	into->login.pass_credentials |= from->login.pass_credentials;
}

/* Takes what into lacks. The halves of a pair never come from two places. */
static void merge_secrets(struct credential *into,
			  const struct credential *from)
{
	if (!credential_has_secret(into) && credential_has_secret(from)) {
		g_free(into->login.username);
		into->login.username = g_strdup(from->login.username);
		into->login.password = g_strdup(from->login.password);
		into->token = g_strdup(from->token);
		into->identity_token = g_strdup(from->identity_token);
		into->issuer = g_strdup(from->issuer);
	}
	if (from->login.cert_file && from->login.key_file) {
		fill(&into->login.cert_file, from->login.cert_file);
		fill(&into->login.key_file, from->login.key_file);
	}
	fill(&into->ssh_key, from->ssh_key);
}

static bool is_ssh(const struct url *url)
{
	return g_str_has_suffix(url->scheme, "ssh");
}

static void take_request(struct credential *credential, const struct url *url,
			 const struct request *request)
{
	if (request) {
		/* As in Helm, half a login is none. */
		struct credential given = { .login = request->login };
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

static bool take_section(struct credential *credential,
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
	found->ssh_known_hosts = g_strdup(source->known_hosts.path);
	merge_trust(credential, found);
	if (!admitted)
		return true;

	/* With a username, a token is what GitLab and others call a password.
	 */
	char **token =
		source->username ? &found->login.password : &found->token;
	if (!read_secret(&source->password, &found->login.password, error) ||
	    !read_secret(&source->token, token, error) ||
	    !read_secret(&source->ssh_key, &found->ssh_key, error))
		return false;
	merge_secrets(credential, found);
	if (!credential_has_secret(credential))
		fill(&credential->login.username, source->username);
	return true;
}

static bool find_in_netrc(G_GNUC_UNUSED const struct job *job, const char *path,
			  const char *url, struct credential *found,
			  GError **error)
{
	g_autoptr(url_t) parts = url_parse(url, error);
	g_autofree char *text = parts ? text_read(path, error) : NULL;
	if (!text)
		return false;

	struct login *login = &found->login;
	g_autofree char *authority = url_authority(parts);
	if (!netrc_find(text, authority, &login->username, &login->password))
		netrc_find(text, parts->host, &login->username,
			   &login->password);
	return true;
}

static const char *getenv_set(const char *name)
{
	const char *value = g_getenv(name);

	return value && *value ? value : NULL;
}

static char *helm_file(const char *variable, const char *name)
{
	const char *home = getenv_set("HELM_CONFIG_HOME");

	if (getenv_set(variable))
		return g_strdup(g_getenv(variable));
	return home ? g_build_filename(home, name, NULL)
		    : g_build_filename(g_get_user_config_dir(), "helm", name,
				       NULL);
}

static char *own_helm_repositories(void)
{
	return helm_file("HELM_REPOSITORY_CONFIG", "repositories.yaml");
}

static char *own_helm_registry(void)
{
	return helm_file("HELM_REGISTRY_CONFIG", "registry/config.json");
}

static char *own_docker(void)
{
	const char *directory = getenv_set("DOCKER_CONFIG");

	return directory ? g_build_filename(directory, "config.json", NULL)
			 : g_build_filename(g_get_home_dir(), ".docker",
					    "config.json", NULL);
}

static char *own_netrc(void)
{
	return getenv_set("NETRC")
		       ? g_strdup(g_getenv("NETRC"))
		       : g_build_filename(g_get_home_dir(), ".netrc", NULL);
}

static bool wants_anything(G_GNUC_UNUSED const struct credential *credential,
			   G_GNUC_UNUSED const struct url *url)
{
	return true;
}

static bool wants_repository(G_GNUC_UNUSED const struct credential *credential,
			     const struct url *url)
{
	return g_str_has_prefix(url->scheme, "http");
}

static bool wants_registry(const struct credential *credential,
			   const struct url *url)
{
	return !credential_has_secret(credential) &&
	       g_str_equal(url->scheme, "oci");
}

/* netrc names no scheme, and a manifest must not pick one that is in clear. */
static bool wants_netrc(const struct credential *credential,
			const struct url *url)
{
	return !credential_has_secret(credential) &&
	       (g_str_has_suffix(url->scheme, "https") ||
		(g_str_has_suffix(url->scheme, "http") &&
		 url_is_loopback(url)));
}

#define NAMED(field) offsetof(struct credentials_config, field)

/* Other programs' files, in the order in which they are asked. */
static const struct provider {
	size_t named;		 /* where the config names the file */
	char *(*own_path)(void); /* where the user's own is; may be NULL */
	bool (*wanted)(const struct credential *so_far, const struct url *url);
	bool (*find)(const struct job *job, const char *path, const char *url,
		     struct credential *found, GError **error);
} providers[] = {
	{ NAMED(argocd_secrets), NULL, wants_anything, argocd_find },
	{ NAMED(helm_repositories), own_helm_repositories, wants_repository,
	  helm_repositories_find },
	{ NAMED(helm_registry), own_helm_registry, wants_registry,
	  docker_config_find },
	{ NAMED(docker), own_docker, wants_registry, docker_config_find },
	{ NAMED(netrc), own_netrc, wants_netrc, find_in_netrc },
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

static bool take_provider(const struct job *job,
			  const struct provider *provider,
			  struct credential *credential, bool admitted,
			  GError **error)
{
	const struct named_file *named =
		G_STRUCT_MEMBER_P(&job->config->credentials, provider->named);
	g_autofree char *path = g_strdup(named->path);
	if (!path && provider->own_path && is_ambient(job))
		path = provider->own_path();
	if (!path)
		return true;

	g_autoptr(GError) cause = NULL;
	g_autoptr(credential_t) found = g_new0(struct credential, 1);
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

static void take_host_files(const struct job *job, const struct url *url,
			    struct credential *credential)
{
	const struct credentials_config *named = &job->config->credentials;

	if (named->argocd_tls.path)
		fill_if_exists(&credential->login.ca_file,
			       named->argocd_tls.path, url->host);
	fill(&credential->ssh_known_hosts, named->known_hosts.path);
	if (is_ssh(url) && is_ambient(job))
		fill_if_exists(&credential->ssh_known_hosts, g_get_home_dir(),
			       ".ssh/known_hosts");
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
	    !credential->ssh_key)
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

	struct digest digest = digest_of(text->str, text->len);
	return g_strdup(digest_hex(&digest).text);
}

struct credential *credentials_find(const struct job *job, const char *url,
				    const struct request *request,
				    GError **error)
{
	g_autofree char *spelled = url_from_git_remote(url);
	g_autoptr(url_t) parts = url_parse(spelled, error);
	if (!parts)
		return NULL;

	g_autoptr(credential_t) credential = g_new0(struct credential, 1);
	bool admitted = config_admits_remote(job->config, spelled,
					     request ? request->remote : NULL);
	credential->origin = url_format(parts);
	credential->ambient = admitted && is_ambient(job);
	take_request(credential, parts, request);
	if (!take_section(credential, config_source(job->config, spelled),
			  admitted, error))
		return NULL;

	for (size_t i = 0; i < G_N_ELEMENTS(providers); i++)
		if (providers[i].wanted(credential, parts) &&
		    !take_provider(job, &providers[i], credential, admitted,
				   error))
			return NULL;
	take_host_files(job, parts, credential);

	if (credential->token && text_has_control(credential->token))
		return fail_null(error, CHARTFS_ERROR_INVALID,
				 "the token for %s is not one line of text",
				 parts->host);
	credential->scope = make_scope(job, parts, credential, error);
	return credential->scope ? g_steal_pointer(&credential) : NULL;
}

char **credentials_repositories(const struct job *job)
{
	g_autofree char *path =
		g_strdup(job->config->credentials.helm_repositories.path);
	/* To its owner, even a shared mount may tell what a name stands for. */
	if (!path && (is_ambient(job) ||
		      (job->for_owner && job->config->credentials.ambient)))
		path = own_helm_repositories();

	g_autoptr(GError) error = NULL;
	char **list = path ? helm_repositories_list(job, path, &error) : NULL;
	ignore_own_file(error);
	return list ?: g_new0(char *, 1);
}

char *credentials_repository_url(const struct job *job, const char *name)
{
	g_auto(GStrv) list = credentials_repositories(job);

	for (char **pair = list; *pair; pair += 2)
		if (g_str_equal(pair[0], name))
			return g_strdup(pair[1]);
	return NULL;
}
