#include "base/error.h"
#include "base/url.h"

#include <string.h>

static void test_identity(void)
{
	static const char *const cases[][2] = {
		{ "HTTPS://Charts.Example.COM:443/",
		  "https://charts.example.com" },
		{ "http://u:p@h:80/A/b/", "http://h/A/b" },
		{ "http://h:443/r", "http://h:443/r" },
		{ "https://h/g%2Fp/./x/../s#top", "https://h/g%2Fp/s" },
		{ "https://h/r//", "https://h/r//" },
		{ "https://h/r/?t=9", "https://h/r?t=9" },
		{ "oci://[::1]:5000/a/", "oci://[::1]:5000/a" },
		{ "git+ssh://git@h:22/r@d?ref=v1", "git+ssh://h/r@d?ref=v1" },
		{ "", NULL },
		{ "charts.example.com", NULL },
		{ "https:///r", NULL },
		{ "https://h:0/", NULL },
		{ "https://h:65536/", NULL },
		{ "https://h\\.other/", NULL },
		{ "https://h/r\r\nX: y", NULL },
		{ "https://u:%zz@h/", NULL },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		g_autoptr(GError) error = NULL;
		g_autofree char *identity = url_identity(cases[i][0], &error);
		g_assert_cmpstr(identity, ==, cases[i][1]);
		g_assert_true(identity ||
			      error_is(error, CHARTFS_ERROR_INVALID));
	}
}

#define PICK(rand, table) \
	((table)[g_rand_int_range(rand, 0, G_N_ELEMENTS(table))])

/* A repository, in parts of which each different choice is another place. */
struct place {
	const char *scheme;
	const char *host;
	const char *port;
	const char *path;
	const char *query;
};

static struct place random_place(GRand *rand)
{
	static const char *const schemes[] = { "http", "https" };
	static const char *const hosts[] = { "a.test", "b.a.test", "[fe::1]" };
	static const char *const ports[] = { "", ":8443" };
	static const char *const paths[] = { "", "/r", "/R", "/r/s", "/r%2Fs" };
	static const char *const queries[] = { "", "?t=hunter2" };

	return (struct place){ PICK(rand, schemes), PICK(rand, hosts),
			       PICK(rand, ports), PICK(rand, paths),
			       PICK(rand, queries) };
}

static char *random_spelling(GRand *rand, const struct place *place)
{
	static const char *const users[] = { "", "u:hunter2@", "hunter2@",
					     "u:hunter2%40@", "u@x:hunter2@" };
	static const char *const detours[] = { "", "/.", "/x/.." };
	static const char *const slashes[] = { "", "/" };
	static const char *const fragments[] = { "", "#top" };
	const char *port = place->port;
	if (!*port && g_rand_boolean(rand))
		port = g_str_equal(place->scheme, "http") ? ":80" : ":443";

	g_autofree char *scheme = g_ascii_strup(place->scheme, -1);
	g_autofree char *host = g_ascii_strup(place->host, -1);
	return g_strconcat(
		g_rand_boolean(rand) ? scheme : place->scheme, "://",
		PICK(rand, users), g_rand_boolean(rand) ? host : place->host,
		port, PICK(rand, detours), place->path, PICK(rand, slashes),
		place->query, PICK(rand, fragments), NULL);
}

static void test_identity_properties(void)
{
	g_autoptr(GRand) rand = g_rand_new_with_seed(4);

	for (int i = 0; i < 5000; i++) {
		struct place a = random_place(rand);
		struct place b = i % 2 ? a : random_place(rand);
		g_autofree char *first = random_spelling(rand, &a);
		g_autofree char *second = random_spelling(rand, &b);
		g_autofree char *identity = url_identity(first, NULL);
		g_autofree char *other = url_identity(second, NULL);
		g_autofree char *again = url_identity(identity, NULL);
		g_autofree char *shown = url_redact(first);
		bool same_origin = a.scheme == b.scheme && a.host == b.host &&
				   a.port == b.port;

		g_assert_cmpint(g_str_equal(identity, other), ==,
				same_origin && a.path == b.path &&
					a.query == b.query);
		g_assert_cmpint(url_same_origin(first, second), ==,
				same_origin);
		g_assert_cmpstr(again, ==, identity);
		g_assert_true(url_has_prefix(first, identity));
		g_assert_null(strstr(shown, "hunter2"));
	}
}

static void test_redact(void)
{
	static const char *const cases[][2] = {
		{ "https://u:secret@h/r?t=secret#secret", "https://h/r" },
		{ "https://u:sec/ret@h/r", "https://h/r" },
		{ "https://u:sec?ret@h/r", "https://..." },
		{ "u:secret@h/r", "h/r" },
		{ "@stable", "@stable" },
		{ "git+https://secret@h/r@d?t=secret&ref=v1",
		  "git+https://h/r@d?ref=v1" },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		g_autofree char *shown = url_redact(cases[i][0]);
		g_assert_cmpstr(shown, ==, cases[i][1]);
	}
}

static void test_resolve(void)
{
	static const char *const cases[][3] = {
		{ "http://h/r/?t=9", "index.yaml",
		  "http://h/r/index.yaml?t=9" },
		{ "http://h/r/?t=9", "c.tgz?x=1", "http://h/r/c.tgz?t=9" },
		{ "http://u:p@h/r", "c.tgz?x=1", "http://h/r/c.tgz" },
		{ "http://h/r?t=9", "https://o/c.tgz?x", "https://o/c.tgz?x" },
		{ "http://h/r", "/z/c.tgz", "http://h/z/c.tgz" },
		{ "http://h/r", "../c.tgz", "http://h/c.tgz" },
		{ "http://h/r", "//o/c.tgz", "http://o/c.tgz" },
		{ "http://h/g%2Fp/s", "c.tgz", "http://h/g%2Fp/s/c.tgz" },
		{ "http://h/r//", "c.tgz", "http://h/r//c.tgz" },
		{ "http://h/r", "c 1+a.tgz", "http://h/r/c%201+a.tgz" },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		g_autofree char *url =
			url_resolve(cases[i][0], cases[i][1], NULL);
		g_assert_cmpstr(url, ==, cases[i][2]);
	}
}

static void test_join(void)
{
	static const char *const cases[][2] = {
		{ "c?sig=a%2fb", "https://h/a/c?sig=a%2fb" },
		{ "?last=x", "https://h/a/b?last=x" },
		{ "/c", "https://h/c" },
		{ "//o/c", "https://o/c" },
		{ "http://o/", "http://o/" },
		{ "//o:x/", NULL },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		g_autofree char *url =
			url_join("https://u:p@h/a/b?t=9", cases[i][0], NULL);
		g_assert_cmpstr(url, ==, cases[i][1]);
	}
}

struct url_pair {
	const char *first;
	const char *second;
	bool holds;
};

static void check_pair(bool (*ask)(const char *, const char *),
		       const struct url_pair *pair)
{
	g_test_message("%s and %s", pair->first, pair->second);
	g_assert_cmpint(ask(pair->first, pair->second), ==, pair->holds);
}

static void test_prefix(void)
{
	static const struct url_pair cases[] = {
		{ "https://H:443/team/a", "https://h/team/", true },
		{ "https://h/te%61m", "https://h/team", true },
		{ "https://h/g%2fp", "https://h/g%2Fp", true },
		{ "git+https://h/r.git@d?ref=a", "https://h/r", true },
		{ "oci://h/c:1.0.0", "oci://h/c", true },
		{ "https://h/teams", "https://h/team", false },
		{ "https://h.other/", "https://h", false },
		{ "https://h@other/", "https://h", false },
		{ "http://h/team", "https://h/team", false },
		{ "https://h:8443/team", "https://h/team", false },
		{ "https://h/team/../other", "https://h/team", false },
		{ "https://h/team/%2e%2e/other", "https://h/team", false },
		{ "https://h/team/..%2Fother", "https://h/team", false },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
		check_pair(url_has_prefix, &cases[i]);
}

static void test_remotes(void)
{
	static const struct url_pair cases[] = {
		{ "https://g/team/*", "https://u:p@G/team/a.git", true },
		{ "https://*.g/a", "https://x.g/a/", true },
		{ "git@g:team/*", "ssh://git@g/team/a", true },
		{ "/srv/*", "file:///srv/a", true },
		{ "https://g/team/*", "https://g/teams/a", false },
		{ "https://g/team/*", "https://g/team/../b", false },
		{ "https://*.g/a", "https://other/x.g/a", false },
		{ "https://g/*", "ssh://g/a", false },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
		check_pair(url_matches_remote, &cases[i]);
}

int main(int argc, char **argv)
{
	g_test_init(&argc, &argv, NULL);
	g_test_add_func("/url/identity", test_identity);
	g_test_add_func("/url/identity-properties", test_identity_properties);
	g_test_add_func("/url/redact", test_redact);
	g_test_add_func("/url/resolve", test_resolve);
	g_test_add_func("/url/join", test_join);
	g_test_add_func("/url/prefix", test_prefix);
	g_test_add_func("/url/remotes", test_remotes);
	return g_test_run();
}
