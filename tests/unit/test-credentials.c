#include "base/config.h"
#include "fetch/worker/auth/argocd.h"
#include "fetch/worker/auth/credentials.h"
#include "fetch/worker/auth/providers.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

static void remove_and_free(void *path)
{
	g_assert_no_errno(remove(path));
	g_free(path);
}

/* Writes below the home directory, which is empty again after each test. */
static void write_file(const char *name, const char *text)
{
	char *path = g_build_filename(g_get_home_dir(), name, NULL);

	for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
		g_autofree char *parent =
			g_strndup(path, (size_t)(slash - path));
		if (mkdir(parent, 0700) == 0)
			g_test_queue_destroy(remove_and_free,
					     g_steal_pointer(&parent));
	}
	g_assert_true(g_file_set_contents_full(
		path, text, -1, G_FILE_SET_CONTENTS_NONE, 0600, NULL));
	g_test_queue_destroy(remove_and_free, path);
}

static struct credential *find_for(const char *settings, const char *url,
				   const struct request *request,
				   const char *salt)
{
	g_autoptr(GError) error = NULL;
	g_autoptr(GBytes) text = g_bytes_new(settings, strlen(settings));
	g_autoptr(config_t) config = config_parse(NULL, text, &error);
	g_assert_no_error(error);

	struct job job = { .config = config, .ambient = true, .salt = salt };
	struct credential *found = credentials_find(&job, url, request, &error);
	g_assert_no_error(error);

	return found;
}

static struct credential *find(const char *settings, const char *url,
			       const char *salt)
{
	return find_for(settings, url, NULL, salt);
}

static void check_password(const char *settings, const char *url,
			   const char *expected)
{
	g_autoptr(credential_t) found = find(settings, url, "salt");

	g_assert_cmpstr(found->login.password, ==, expected);
	g_assert_cmpuint(strlen(found->scope), ==, expected ? 64 : 0);
}

static void test_netrc_syntax(void)
{
	static const char *const cases[][2] = {
		{ "machine h login u password p", "p" },
		{ "MACHINE H\n\tPassword #p # note\n\tlogin u\n", "#p" },
		{ "machine h login machine password \"a \\\"b\"", "a \"b" },
		{ "# machine h password no\nmachine h password p", "p" },
		{ "machine h login u\nmachine o password no", NULL },
		{ "machine h login u\ndefault password no", NULL },
		{ "macdef m\nmachine h password no\n\nmachine h password p",
		  "p" },
		{ "machine h password", NULL },
		{ "machine", NULL },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		g_autofree char *login = NULL;
		g_autofree char *password = NULL;
		netrc_parse(cases[i][0], "h", &login, &password);
		g_assert_cmpstr(password, ==, cases[i][1]);
	}
}

static void test_order(void)
{
	static const char named[] = "[credentials]\n"
				    "helm-repositories = ~/repos\n"
				    "argocd-secrets = ~/argo\n"
				    "[source https://h/a/b/c]\n"
				    "username = u\npassword-file = ~/secret\n";

	write_file(".netrc", "machine h login u password netrc");
	write_file("repos", "repositories:\n- url: https://h/a/\n"
			    "  username: u\n  password: helm\n");
	write_file("argo/one/url", "https://h/a/b\n");
	write_file("argo/one/password", "argo\n");
	write_file("secret", "\xef\xbb\xbf section \r\n");

	check_password(named, "https://u:own%21@h/a/b/c", "own!");
	check_password(named, "https://h/a/b/c", " section ");
	check_password(named, "https://h/a/b", "argo");
	check_password(named, "https://h:443/a", "helm");
	check_password(named, "https://h/ab", "netrc");
	check_password(named, "http://h/a/b/c", NULL);
	check_password(named, "https://other/a/b/c", NULL);
	check_password("[credentials]\nambient = no", "https://h", NULL);
	check_password("[source https://h]\nfor = /srv/*", "https://h", NULL);
}

static void test_docker_names(void)
{
	write_file(".docker/config.json",
		   "{\"Auths\": {"
		   "\"https://index.docker.io/v1/\": {\"auth\": \"dTpodWI=\"},"
		   "\"https://h:5000/v2/\": {\"auth\": \"dTphOmIK\"},"
		   "\"o\": {\"username\": \"u\", \"password\": \"plain\"}}}");

	check_password("", "oci://docker.io/team/c", "hub");
	check_password("", "oci://registry-1.docker.io/team/c", "hub");
	check_password("", "oci://h:5000/c", "a:b");
	check_password("", "oci://o/c", "plain");
	check_password("", "oci://h/c", NULL);
	check_password("", "https://o/c", NULL);
}

static void test_argocd_secrets(void)
{
	static const char named[] = "[credentials]\nargocd-secrets = ~/argo";

	write_file("argo/team/registry/url", "h:5000/charts");
	write_file("argo/team/registry/enableOCI", "true");
	write_file("argo/team/registry/password", "registry");
	write_file("argo/a-wide/url", "https://h");
	write_file("argo/a-wide/password", "wide");
	write_file("argo/narrow/url", "https://h/team/r.git");
	write_file("argo/narrow/password", "narrow");
	write_file("argo/..2026/url", "https://h/old");
	write_file("argo/..2026/password", "old");
	write_file("argo/ssh/url", "git@h:team");
	write_file("argo/ssh/sshPrivateKey", "key\n");

	check_password(named, "oci://h:5000/charts/c", "registry");
	check_password(named, "https://h/team/r", "narrow");
	check_password(named, "https://h/old", "wide");
	check_password(named, "https://h.other", NULL);

	g_autoptr(credential_t) ssh = find(named, "ssh://git@h/team/r", "salt");
	g_assert_cmpstr(ssh->login.username, ==, "git");
	g_assert_cmpstr(ssh->ssh_key, ==, "key");
	g_assert_cmpstr(ssh->scope, !=, "");
}

#define ARGOCD "[credentials]\nargocd-secrets = ~/argo\n"

/* Writes a Secret whose keys are given as "key=value key=value". */
static void write_secret(const char *name, const char *keys)
{
	g_auto(GStrv) pairs = g_strsplit(keys, " ", -1);

	for (char **pair = pairs; *pair; pair++) {
		g_auto(GStrv) parts = g_strsplit(*pair, "=", 2);
		g_autofree char *path =
			g_build_filename("argo", name, parts[0], NULL);

		write_file(path, parts[1]);
	}
}

/* The credential for a chart at url, in a build of project. */
static struct credential *find_chart(const char *settings, const char *url,
				     const char *project)
{
	const struct request request = { .repository = (char *)url,
					 .project = (char *)project };

	return find_for(settings, url, &request, "salt");
}

struct expected_choice {
	const char *url;
	const char *project;
	const char *password;
};

static void check_choices(const char *settings,
			  const struct expected_choice *cases)
{
	for (; cases->url; cases++) {
		g_autoptr(credential_t) found =
			find_chart(settings, cases->url, cases->project);

		g_test_message("%s for %s", cases->url, cases->project ?: "-");
		g_assert_cmpstr(found->login.password, ==, cases->password);
	}
}

static void test_argocd_matching(void)
{
	static const struct expected_choice cases[] = {
		{ "https://h/other", NULL, "host" },
		{ "https://h/team-a/charts", NULL, "team" },
		{ "https://h/TEAM-b", NULL, "team" },
		{ "https://h/team-a/..%2Fother", NULL, "host" },
		{ "https://h/team-a/own", NULL, "own" },
		{ "https://h/team-a/Own.git", NULL, "own" },
		{ "https://h/team-a/own/", NULL, "team" },
		{ "https://h/team-a/own/below", NULL, "team" },
		{ "https://h/team-a/bare", NULL, "team" },
		{ "https://h/team-a/named", NULL, NULL },
		{ "https://h/team-a/app", NULL, NULL },
		{ "https://h/git/charts", NULL, "host" },
		{ "https://g/charts", NULL, "only" },
		{ "https://h.other/team-a", NULL, NULL },
		{ "https://h:8443/team-a", NULL, NULL },
		{ "http://h/team-a", NULL, NULL },
		{ 0 },
	};

	write_secret("repo-creds/host", "url=https://h password=host");
	write_secret("repo-creds/team", "url=https://H/Team- password=team");
	write_secret("repo-creds/git",
		     "url=https://h/git type=git password=git");
	write_secret("repo-creds/only", "url=https://g type=git password=only");
	write_secret("repository/own", "url=https://h/team-a/own password=own");
	write_secret("repository/bare", "url=https://h/team-a/bare insecure=t");
	write_secret("repository/named",
		     "url=https://h/team-a/named username=u");
	write_secret("repository/app",
		     "url=https://h/team-a/app githubAppPrivateKey=k");
	check_choices(ARGOCD, cases);
	check_password(ARGOCD, "https://h/git/r.git", "git");

	g_autoptr(credential_t) bare =
		find_chart(ARGOCD, "https://h/team-a/bare", NULL);
	g_assert_true(bare->login.insecure);
}

static void test_argocd_without_labels(void)
{
	static const struct expected_choice cases[] = {
		{ "https://h/team-a/bare", NULL, "team" },
		{ "https://h/team-a/bare/below", NULL, "team" },
		{ "https://h/team-a/named", NULL, "named" },
		{ "https://h/team-a/named/below", NULL, "team" },
		{ "https://o/named/bare", NULL, "possible" },
		{ "https://o/named/below", NULL, "possible" },
		{ "https://o/named-too", NULL, NULL },
		{ 0 },
	};

	write_secret("bare", "url=https://h/team-a/bare");
	write_secret("named",
		     "url=https://h/team-a/named name=n password=named");
	write_secret("o-bare", "url=https://o/named/bare");
	write_secret("o-named", "url=https://o/named name=o password=possible");
	write_secret("team", "url=https://h/Team password=team");
	check_choices(ARGOCD, cases);
}

static void test_argocd_registries(void)
{
	static const struct expected_choice cases[] = {
		{ "oci://h/team/own/c", NULL, "own" },
		{ "oci://h/team/other/c", NULL, "template" },
		{ "oci://h/team/whole", NULL, "whole" },
		{ "oci://o/a/b/below/c", NULL, "login" },
		{ "oci://o/a/c", NULL, "login" },
		{ "oci://o/x/c", NULL, NULL },
		{ "https://h/team/own", NULL, NULL },
		{ 0 },
	};

	write_secret("repo-creds/team",
		     "url=h/team enableOCI=true "
		     "insecureOCIForceHttp=true password=template");
	write_secret("repository/own",
		     "url=h/team/own enableOCI=true password=own");
	write_secret("repository/bare", "url=h/team/bare enableOCI=true");
	write_secret("repository/whole",
		     "url=oci://h/team/whole type=oci password=whole");
	write_secret("repository/login",
		     "url=o/a/b enableOCI=true password=login");
	check_choices(ARGOCD, cases);

	g_autoptr(credential_t) bare =
		find_chart(ARGOCD, "oci://h/team/bare/c", NULL);
	g_assert_true(bare->login.plain_http);
}

static void test_argocd_projects(void)
{
	static const struct expected_choice cases[] = {
		{ "https://h/r", "a", "a" },
		{ "https://h/r", "b", "b" },
		{ "https://h/r", "bare", "template" },
		{ "https://h/r", "other", "shared" },
		{ "https://h/r", NULL, "shared" },
		{ "https://h/only", "a", "only" },
		{ "https://h/only", "b", "template" },
		{ "https://o/r", "a", "limited" },
		{ "https://o/r", "b", NULL },
		{ "https://o/r", NULL, NULL },
		{ 0 },
	};

	write_secret("repository/1", "url=https://h/r project=a password=a");
	write_secret("repository/2", "url=https://h/r password=shared");
	write_secret("repository/3", "url=https://h/r project=b password=b");
	write_secret("repository/4", "url=https://h/r project=bare");
	write_secret("repository/5",
		     "url=https://h/only project=a password=only");
	write_secret("repo-creds/h", "url=https://h password=template");
	write_secret("repo-creds/o",
		     "url=https://o project=a password=limited");
	check_choices(ARGOCD, cases);

	/* What a project fetches without checking TLS is kept from the rest. */
	write_secret("repository/6", "url=https://p project=a insecure=true");
	g_autoptr(credential_t) own = find_chart(ARGOCD, "https://p", "a");
	g_autoptr(credential_t) other = find_chart(ARGOCD, "https://p", "b");
	g_assert_true(own->login.insecure);
	g_assert_false(other->login.insecure);
	g_assert_cmpstr(own->scope, !=, other->scope);
}

static void test_argocd_proxies(void)
{
	static const char *const cases[][3] = {
		{ "https://h/other", "http://template", "t" },
		{ "https://h/bare", "http://template", "own" },
		{ "https://h/proxied", "http://own", "t" },
		{ "https://h/complete", NULL, NULL },
	};

	write_secret("repo-creds/h",
		     "url=https://h proxy=http://template noProxy=t");
	write_secret("repository/1", "url=https://h/bare noProxy=own");
	write_secret("repository/2", "url=https://h/proxied proxy=http://own");
	write_secret("repository/3",
		     "url=https://h/complete password=p noProxy=own");
	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		g_autoptr(credential_t) found =
			find_chart(ARGOCD, cases[i][0], NULL);

		g_assert_cmpstr(found->proxy, ==, cases[i][1]);
		g_assert_cmpstr(found->no_proxy, ==, cases[i][2]);
	}
}

static void test_argocd_interception(void)
{
	static const char settings[] = ARGOCD
		"[source https://h/set]\nusername = u\npassword-file = ~/secret\n";
	static const struct expected_choice cases[] = {
		{ "https://h/proxied", "a", NULL },
		{ "https://h/proxied", "b", "netrc" },
		{ "https://h/plain", "a", "netrc" },
		{ "https://h/set", "a", "section" },
		{ 0 },
	};

	write_file(".netrc", "machine h login u password netrc");
	write_file("secret", "section");
	write_secret("1", "url=https://h/proxied project=a proxy=http://p");
	write_secret("2", "url=https://h/plain project=a");
	write_secret("3",
		     "url=https://h/set project=a proxy=http://p insecure=1");
	check_choices(settings, cases);

	g_autoptr(credential_t) set =
		find_chart(settings, "https://h/set", "a");
	g_assert_null(set->proxy);
	g_assert_false(set->login.insecure);
}

static void test_argocd_names(void)
{
	static const char *const cases[][3] = {
		{ "shared", NULL, "https://h/shared" },
		{ "own", "a", "https://h/own" },
		{ "own", "b", NULL },
		{ "own", NULL, NULL },
		{ "both", "a", "https://h/a" },
		{ "both", "b", NULL },
		{ "both", NULL, NULL },
		{ "git", NULL, NULL },
		{ "template", NULL, NULL },
	};
	g_autofree char *top = g_build_filename(g_get_home_dir(), "argo", NULL);

	write_secret("1", "type=helm name=shared url=https://h/shared");
	write_secret("2", "type=helm name=own url=https://h/own project=a");
	write_secret("3", "type=helm name=both url=https://h/all");
	write_secret("4", "type=helm name=both url=https://h/a project=a");
	write_secret("5", "name=git url=https://h/git");
	write_secret("repo-creds/6", "type=helm name=template url=https://h");
	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		g_autofree char *url = argocd_repository_url(top, cases[i][0],
							     cases[i][1], NULL);

		g_assert_cmpstr(url, ==, cases[i][2]);
	}
}

static void test_for_project(void)
{
	static const char settings[] = ARGOCD
		"[source https://h]\nusername = u\npassword-file = ~/secret\n"
		"for-project = a, team-*\nfor-project = c\n"
		"[source https://h/open]\nusername = u\npassword-file = ~/secret\n"
		"[source https://h/both]\nusername = u\npassword-file = ~/secret\n"
		"for-project = a\nfor = https://g/*\n"
		"[source https://o/team]\nfor-project = a\n"
		"[source https://o/team/below]\nshare = yes\n";
	static const struct expected_choice cases[] = {
		{ "https://h/r", "a", "section" },
		{ "https://h/r", "team-x", "section" },
		{ "https://h/r", "c", "section" },
		{ "https://h/r", "ab", NULL },
		{ "https://h/r", NULL, NULL },
		{ "https://h/open", NULL, "section" },
		{ "https://h/both", "a", NULL },
		{ "https://o/team/below", "a", "template" },
		{ "https://o/team/below", "b", NULL },
		{ "https://o/TEAM", "a", "template" },
		{ "https://o/TEAM", "b", NULL },
		{ 0 },
	};

	write_file("secret", "section");
	write_secret("team", "url=https://o/team password=template");
	check_choices(settings, cases);
}

static void test_scope(void)
{
	g_autoptr(credential_t) base = find("", "https://ab:c@h/r", "salt");
	g_autoptr(credential_t) same = find("", "https://ab:%63@H/r/", "salt");
	g_assert_cmpstr(base->scope, ==, same->scope);

	static const char *const others[][2] = {
		{ "https://ab:d@h/r", "salt" },
		{ "https://a:bc@h/r", "salt" },
		{ "https://ab@h/r", "salt" },
		{ "https://ab:c@h/r", "pepper" },
	};
	for (size_t i = 0; i < G_N_ELEMENTS(others); i++) {
		g_autoptr(credential_t) other =
			find("", others[i][0], others[i][1]);
		g_assert_cmpstr(other->scope, !=, base->scope);
		g_assert_cmpstr(other->scope, !=, "");
	}
}

int main(int argc, char **argv)
{
	static const char *const variables[] = { "DOCKER_CONFIG",
						 "HELM_CONFIG_HOME",
						 "HELM_REGISTRY_CONFIG",
						 "HELM_REPOSITORY_CONFIG",
						 "NETRC",
						 "XDG_CONFIG_HOME" };
	char *home = g_dir_make_tmp("chartfs-XXXXXX", NULL);

	/* G_TEST_OPTION_ISOLATE_DIRS would do this, but it leaks. */
	g_assert_nonnull(home);
	g_setenv("HOME", home, true);
	for (size_t i = 0; i < G_N_ELEMENTS(variables); i++)
		g_unsetenv(variables[i]);
	g_test_init(&argc, &argv, NULL);
	g_test_add_func("/credentials/netrc-syntax", test_netrc_syntax);
	g_test_add_func("/credentials/order", test_order);
	g_test_add_func("/credentials/docker-names", test_docker_names);
	g_test_add_func("/credentials/argocd-secrets", test_argocd_secrets);
	g_test_add_func("/credentials/argocd-matching", test_argocd_matching);
	g_test_add_func("/credentials/argocd-without-labels",
			test_argocd_without_labels);
	g_test_add_func("/credentials/argocd-registries",
			test_argocd_registries);
	g_test_add_func("/credentials/argocd-projects", test_argocd_projects);
	g_test_add_func("/credentials/argocd-proxies", test_argocd_proxies);
	g_test_add_func("/credentials/argocd-interception",
			test_argocd_interception);
	g_test_add_func("/credentials/argocd-names", test_argocd_names);
	g_test_add_func("/credentials/for-project", test_for_project);
	g_test_add_func("/credentials/scope", test_scope);

	int status = g_test_run();
	remove_and_free(home);
	return status;
}
