/* The parts of HTTP and OCI that need no server. */
#include "base/config.h"
#include "fetch/worker/oci/artifact.h"
#include "fetch/worker/oci/headers.h"

static void test_challenges(void)
{
	static const struct {
		const char *header;
		enum challenge_scheme scheme;
		const char *realm;
		const char *scope;
	} cases[] = {
		{ NULL, CHALLENGE_NONE, NULL, NULL },
		{ "Negotiate abc==", CHALLENGE_NONE, NULL, NULL },
		{ "Basic realm=\"a, Bearer b\"", CHALLENGE_BASIC, NULL, NULL },
		{ "Bearer realm=\"r\",service=\"s\",scope=\"a:b:pull,push\"",
		  CHALLENGE_BEARER, "r", "a:b:pull,push" },
		{ "bearer REALM = https://h/t?a=b , scope=\"\\\"\"",
		  CHALLENGE_BEARER, "https://h/t?a=b", "\"" },
		{ "Basic realm=\"x\", Bearer realm=\"r\", Other scope=\"y\"",
		  CHALLENGE_BEARER, "r", NULL },
		{ "Bearer realm=\"cut\\", CHALLENGE_BEARER, "cut\\", NULL },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		g_auto(challenge_t) read = headers_challenge(cases[i].header);
		g_assert_cmpint(read.scheme, ==, cases[i].scheme);
		g_assert_cmpstr(read.realm, ==, cases[i].realm);
		g_assert_cmpstr(read.scope, ==, cases[i].scope);
	}
}

static void test_links(void)
{
	static const char *const cases[][2] = {
		{ NULL, NULL },
		{ "</t?last=a,b>; rel=\"next\"", "/t?last=a,b" },
		{ "</p>; rel=prev; title=\"<x>\", </n>;REL=next", "/n" },
		{ "</p>; rel=\"prev\"", NULL },
		{ "</n>", "/n" },
		{ "</cut", NULL },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		g_autofree char *link = headers_next_link(cases[i][0]);
		g_assert_cmpstr(link, ==, cases[i][1]);
	}
}

static void test_registry_names(void)
{
	static const char *const cases[][2] = {
		{ "oci://docker.io/team/c",
		  "https://registry-1.docker.io/v2/team/c/tags/list" },
		{ "oci://docker.io/c",
		  "https://registry-1.docker.io/v2/c/tags/list" },
		{ "oci://u:p@H:5000/a.b/c",
		  "https://h:5000/v2/a.b/c/tags/list" },
		{ "oci://h", NULL },
		{ "oci://h/Upper", NULL },
		{ "oci://h/a//c", NULL },
		{ "oci://h/a/%2e%2e/c", NULL },
		{ "oci://h/c?x", NULL },
	};
	g_autoptr(config_t) config = config_load(NULL, NULL);
	struct job job = { .config = config };

	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		g_autoptr(registry_t) registry = registry_open(
			&job, cases[i][0], NULL, REGISTRY_ORIGIN, NULL);
		g_autofree char *url =
			registry ? registry_url(registry, "tags", "list")
				 : NULL;
		g_assert_cmpstr(url, ==, cases[i][1]);
	}
}

static void test_tags(void)
{
	static const char *const cases[][2] = {
		{ "1.1.0-rc.1+b1", "1.1.0-rc.1_b1" },
		{ "", NULL },
		{ "..", NULL },
		{ "1/../x", NULL },
		{ "1?x", NULL },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		g_autofree char *tag = artifact_tag(cases[i][0], NULL);
		g_assert_cmpstr(tag, ==, cases[i][1]);
	}
}

int main(int argc, char **argv)
{
	g_test_init(&argc, &argv, NULL);
	g_test_add_func("/http/challenges", test_challenges);
	g_test_add_func("/http/links", test_links);
	g_test_add_func("/oci/registry-names", test_registry_names);
	g_test_add_func("/oci/tags", test_tags);
	return g_test_run();
}
