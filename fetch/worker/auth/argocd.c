/*
 * The rules are those of util/db/repository_secrets.go in Argo CD, and of
 * getHelmRepos() in its repo-server. One differs: Argo CD compares whole URLs
 * as text, so its template for https://example.com also matches
 * https://example.com.evil.test. Here the scheme, host and port must be equal.
 */
#include "fetch/worker/auth/argocd.h"

#include "base/url.h"
#include "fetch/worker/auth/argocd_secret.h"
#include "fetch/worker/auth/project_use.h"

#include <string.h>

/* What a credential is wanted for. The paths are as by comparable_path(). */
struct search {
	const char *url;
	const char *project;
	char *path;
	char *registry_path; /* for OCI only: path without the chart's name */
	bool skips_git;	     /* Secrets of type "git" do not count */
};

/* Either may be NULL. */
struct choice {
	const struct argocd_secret *repository;
	const struct argocd_secret *template; /* supplies what that lacks */
};

/* The path that git.NormalizeGitURL() leaves: in lower case, without ".git". */
static char *comparable_path(const char *text)
{
	g_autoptr(url_t) url = url_parse(text, NULL);
	char *path = g_ascii_strdown(url ? url->path : "", -1);

	if (g_str_has_suffix(path, ".git"))
		path[strlen(path) - strlen(".git")] = '\0';
	return path;
}

static bool is_for_project(const struct argocd_secret *secret,
			   const char *project)
{
	return !secret->project || g_strcmp0(secret->project, project) == 0;
}

/*
 * Each rule returns 0 if the Secret does not match, and more for a better
 * match.
 */
typedef size_t rule(const struct search *search,
		    const struct argocd_secret *secret);

static size_t as_repository(const struct search *search,
			    const struct argocd_secret *secret)
{
	g_autofree char *path = comparable_path(secret->url);

	return secret->label != LABEL_REPO_CREDS &&
	       (g_str_equal(path, search->path) ||
		g_strcmp0(path, search->registry_path) == 0);
}

/* Only a repository has a use for a name or a project, or for no credential. */
static bool is_template(const struct argocd_secret *secret)
{
	if (secret->label != LABEL_UNKNOWN)
		return secret->label == LABEL_REPO_CREDS;
	return !secret->name && !secret->project && secret->has_credentials;
}

static size_t as_template(const struct search *search,
			  const struct argocd_secret *secret)
{
	g_autofree char *path = comparable_path(secret->url);

	if (!is_template(secret) || !g_str_has_prefix(search->path, path))
		return 0;
	if (!g_str_equal(path, "/") && url_path_may_climb(search->path))
		return 0;
	return strlen(path);
}

/* A Secret whose label is unknown may be a template, whatever keys it has. */
static size_t as_possible_template(const struct search *search,
				   const struct argocd_secret *secret)
{
	if (secret->label != LABEL_UNKNOWN ||
	    !url_has_prefix(search->url, secret->url) ||
	    (!secret->has_credentials && as_repository(search, secret)))
		return 0;

	g_autofree char *path = comparable_path(secret->url);
	return strlen(path);
}

/* A login to a registry also serves the paths above and below its own. */
static size_t as_registry_login(const struct search *search,
				const struct argocd_secret *secret)
{
	g_autofree char *path = comparable_path(secret->url);

	return search->registry_path && secret->label != LABEL_REPO_CREDS &&
	       (g_str_has_prefix(search->registry_path, path) ||
		g_str_has_prefix(path, search->registry_path));
}

/* Of equal matches, the project's own Secret wins, and then the first. */
static const struct argocd_secret *
find_best(const struct search *search, const GPtrArray *secrets, rule *match)
{
	const struct argocd_secret *best = NULL;
	size_t best_score = 0;

	for (unsigned i = 0; i < secrets->len; i++) {
		const struct argocd_secret *secret = secrets->pdata[i];
		if (!is_for_project(secret, search->project) ||
		    (search->skips_git && g_strcmp0(secret->type, "git") == 0))
			continue;

		size_t score = match(search, secret);
		if (score > best_score || (best && score == best_score &&
					   secret->project && !best->project)) {
			best = secret;
			best_score = score;
		}
	}
	return best;
}

static struct choice choose(const struct search *search,
			    const GPtrArray *secrets)
{
	struct choice choice = { .repository = find_best(search, secrets,
							 as_repository) };

	if (choice.repository && choice.repository->has_credentials)
		return choice;
	choice.template =
		find_best(search, secrets, as_template)
			?: find_best(search, secrets, as_possible_template);
	if (!choice.repository && !choice.template)
		choice.repository =
			find_best(search, secrets, as_registry_login);
	return choice;
}

/* The project that either of the chosen Secrets belongs to, or NULL. */
static const char *project_of(const struct choice *choice)
{
	if (choice->repository && choice->repository->project)
		return choice->repository->project;
	return choice->template ? choice->template->project : NULL;
}

/* Notes a Secret that a build of another project would have been given. */
static void note_withheld(const struct job *job, const struct search *search,
			  const GPtrArray *secrets)
{
	for (unsigned i = 0; i < secrets->len; i++) {
		const struct argocd_secret *secret = secrets->pdata[i];
		if (is_for_project(secret, search->project))
			continue;

		struct search other = *search;
		other.project = secret->project;
		const struct choice choice = choose(&other, secrets);
		if (choice.repository == secret || choice.template == secret) {
			g_autofree char *rule_text = g_strdup_printf(
				"the Secret %s belongs to project %.80s",
				secret->directory, secret->project);

			project_use_withhold(job, rule_text, search->project);
			return;
		}
	}
}

/* Reads the keys that found still lacks, as CopyCredentialsFrom() does. */
static bool read_keys(const struct argocd_secret *secret,
		      struct credential *found, GError **error)
{
	struct login *login = &found->login;

	if (!login->cert_file)
		login->cert_file =
			argocd_secret_path(secret, "tlsClientCertData");
	if (!login->key_file)
		login->key_file =
			argocd_secret_path(secret, "tlsClientCertKey");
	login->plain_http = argocd_secret_flag(secret, "insecureOCIForceHttp");
	return argocd_secret_read(secret, "username", &login->username,
				  error) &&
	       argocd_secret_read(secret, "password", &login->password,
				  error) &&
	       argocd_secret_read(secret, "bearerToken", &found->token,
				  error) &&
	       argocd_secret_read(secret, "sshPrivateKey", &found->ssh_key,
				  error) &&
	       argocd_secret_read(secret, "proxy", &found->proxy, error) &&
	       argocd_secret_read(secret, "noProxy", &found->no_proxy, error);
}

static bool read_choice(const struct choice *choice, struct credential *found,
			GError **error)
{
	const struct argocd_secret *first =
		choice->repository ?: choice->template;
	struct login *login = &found->login;

	if ((choice->repository &&
	     !read_keys(choice->repository, found, error)) ||
	    (choice->template && !read_keys(choice->template, found, error)))
		return false;

	if (first)
		found->origin = g_strdup((choice->template ?: first)->url);
	found->project = g_strdup(project_of(choice));
	/* A template has no such key, and a repository does not inherit it. */
	login->insecure = first && first->label != LABEL_REPO_CREDS &&
			  argocd_secret_flag(first, "insecure");
	/* noProxy does not limit the environment's proxy. */
	if (!found->proxy)
		g_clear_pointer(&found->no_proxy, g_free);
	if (login->password)
		g_clear_pointer(&found->token, g_free);
	/* Hosts that take a token as the password accept any name. */
	if (login->password && !login->username)
		login->username = g_strdup("x-access-token");
	return true;
}

static bool wants_chart(const struct request *request)
{
	enum url_kind kind = request && request->repository
				     ? url_kind(request->repository)
				     : URL_UNSUPPORTED;

	return kind == URL_HELM || kind == URL_OCI;
}

bool argocd_find(const struct job *job, const char *path, const char *url,
		 const struct request *request, struct credential *found,
		 GError **error)
{
	g_autoptr(GPtrArray) secrets = argocd_secret_list(path, url, error);
	if (!secrets)
		return false;

	g_autofree char *own_path = comparable_path(url);
	g_autofree char *registry_path =
		url_kind(url) == URL_OCI ? g_path_get_dirname(own_path) : NULL;
	struct search search = { url, request ? request->project : NULL,
				 own_path, registry_path,
				 wants_chart(request) };

	/*
	 * For a chart's dependency, Argo CD passes over git's Secrets. For an
	 * Application's source, it ignores the type.
	 */
	struct choice choice = choose(&search, secrets);
	if (!choice.repository && !choice.template) {
		search.skips_git = false;
		choice = choose(&search, secrets);
	}
	if (!project_of(&choice))
		note_withheld(job, &search, secrets);
	return read_choice(&choice, found, error);
}

/* As for ListHelmRepositories(). Helm has no names for registries. */
static bool is_named(const struct argocd_secret *secret, const char *name)
{
	return secret->label != LABEL_REPO_CREDS &&
	       g_strcmp0(secret->name, name) == 0 &&
	       g_strcmp0(secret->type, "helm") == 0 &&
	       url_kind(secret->url) == URL_HELM;
}

/*
 * Argo CD gives helm any one of the Secrets that have the name and that the
 * AppProject permits, whatever their project. Another URL would mean another
 * chart, so all must agree, unless the project has Secrets of its own.
 */
char *argocd_repository_url(const char *path, const char *name,
			    const char *project, GError **error)
{
	g_autoptr(GPtrArray) secrets = argocd_secret_list(path, NULL, error);
	g_autoptr(GPtrArray) all = g_ptr_array_new();
	g_autoptr(GPtrArray) own = g_ptr_array_new();
	bool is_granted = false;

	for (unsigned i = 0; secrets && i < secrets->len; i++) {
		const struct argocd_secret *secret = secrets->pdata[i];
		if (!is_named(secret, name))
			continue;

		g_ptr_array_add(all, secret->url);
		if (secret->project && is_for_project(secret, project))
			g_ptr_array_add(own, secret->url);
		is_granted |= is_for_project(secret, project);
	}
	if (!is_granted)
		return NULL;

	const GPtrArray *urls = own->len > 0 ? own : all;
	for (unsigned i = 1; i < urls->len; i++)
		if (!g_str_equal(urls->pdata[i], urls->pdata[0]))
			return NULL;
	return g_strdup(urls->pdata[0]);
}
