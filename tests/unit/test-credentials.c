#include "base/config.h"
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

static struct credential *find(const char *settings, const char *url,
			       const char *salt)
{
	g_autoptr(GError) error = NULL;
	g_autoptr(GBytes) text = g_bytes_new(settings, strlen(settings));
	g_autoptr(config_t) config = config_parse(NULL, text, &error);
	g_assert_no_error(error);

	struct job job = { .config = config, .ambient = true, .salt = salt };
	struct credential *found = credentials_find(&job, url, NULL, &error);
	g_assert_no_error(error);

	return found;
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
	g_test_add_func("/credentials/scope", test_scope);

	int status = g_test_run();
	remove_and_free(home);
	return status;
}
