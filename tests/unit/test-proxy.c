/* Proxy URLs, NO_PROXY lists, and which setting wins. */
#include "base/config.h"
#include "base/proxy_rules.h"
#include "fetch/worker/http/proxy.h"

#include <string.h>

static void test_urls(void)
{
	static const char *const cases[][2] = {
		{ "p", "http://p:80" },
		{ "p:3128", "http://p:3128" },
		{ ":3128", "http://localhost:3128" },
		{ "HTTP://P/", "http://p:80" },
		{ "http://p:", "http://p:80" },
		{ "https://p", "https://p:443" },
		{ "https://p:80/path?query#fragment", "https://p:80" },
		{ "socks5://p", "socks5h://p:1080" },
		{ "socks5h://[::1]:9", "socks5h://[::1]:9" },
		{ "tcp://p:3128", "http://p:3128" },
		{ "u:s3cret@p:1", "http://u:s3cret@p:1" },
		{ "http://s3cret@p", "http://s3cret:@p:80" },
		{ "http://u@a.test:s3cret@:!@p",
		  "http://u%40a.test:s3cret%40%3A%21@p:80" },
		{ "http://D%5cu:s3cret%2f%25@p",
		  "http://D%5Cu:s3cret%2F%25@p:80" },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		g_autofree char *url = proxy_url_normalise(cases[i][0], NULL);
		g_assert_cmpstr(url, ==, cases[i][1]);

		g_autofree char *again = proxy_url_normalise(url, NULL);
		g_autofree char *shown = proxy_url_redact(cases[i][0]);
		g_assert_cmpstr(again, ==, url);
		g_assert_null(strstr(shown, "s3cret"));
		g_assert_true(g_str_has_suffix(shown, strrchr(url, ':')));
	}
}

static struct config *parse_config(const char *text, GError **error)
{
	g_autoptr(GBytes) bytes = g_bytes_new(text, strlen(text));

	return config_parse("conf", bytes, error);
}

static void assert_refused_at_line_2(const char *key, const char *value)
{
	g_autofree char *text =
		g_strdup_printf("[source https://a.test]\n%s = %s", key, value);
	g_autofree char *start = g_strdup_printf("conf:2: %s: expected", key);
	g_autoptr(GError) error = NULL;

	g_assert_null(parse_config(text, &error));
	g_assert_true(g_str_has_prefix(error->message, start));
	g_assert_null(strstr(error->message, "4711"));
}

static void test_malformed_urls(void)
{
	static const char *const cases[] = {
		"http://u:4711/x@p",  "http://u:4711?x@p",
		"http://u:4711#x@p",  "u:4711/x@p",
		"u:4711://x@p",	      "http://u:4711%zz@p",
		"http://u:4711%00@p", "http://u:4711@",
		"http://u:4711@p:x",  "http://u:4711@p:99999",
		"http://u:4711@[::1", "http://u:x4711",
		"http:/u:4711@p",     "://u:4711@p",
		"//u:4711@p",	      "ftp://u:4711@p",
		"file:///4711",	      "http://u:4711@p q",
		"http://u:4711\t@p",
	};

	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		g_autofree char *shown = proxy_url_redact(cases[i]);
		g_assert_cmpstr(shown, ==, "(malformed)");
		assert_refused_at_line_2("proxy", cases[i]);
	}
	assert_refused_at_line_2("proxy", "sock5://u:4711@p:1080");
}

static void test_malformed_exemptions(void)
{
	static const char *const cases[] = {
		"http://u:4711@p", "a.test, u:4711@p",
		"10.0.0.0/33",	   "a.test/8",
		"a.test:http",	   "a*.test",
		"[::1]",	   ":80",
		"a.test;b.test",
	};

	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
		assert_refused_at_line_2("no-proxy", cases[i]);
}

static void test_exemptions(void)
{
	static const struct {
		const char *list;
		const char *url;
		bool covered;
	} cases[] = {
		{ NULL, "http://a.test", false },
		{ "x,*", "http://192.0.2.1", true },
		{ "*:80", "http://a.test", false },
		{ "x, A.test ,", "http://a.test", true },
		{ "x a.test", "http://a.test", false },
		{ "a.test", "http://b.a.test", true },
		{ "a.test", "http://ba.test", false },
		{ "a.test", "http://a.test.", false },
		{ ".a.test", "http://a.test", false },
		{ "*.a.test", "http://a.test", false },
		{ "*.a.test", "http://b.a.test", true },
		{ "a.test:80", "http://a.test", true },
		{ "a.test:", "http://a.test", true },
		{ "a.test:80", "https://a.test", false },
		{ "bücher.test", "http://xn--bcher-kva.test", true },
		{ "xn--bcher-kva.test", "http://bücher.test", true },
		{ "192.0.2.1:81", "http://192.0.2.1:81", true },
		{ "2.1", "http://192.0.2.1", false },
		{ "192.0.2.0/25", "http://192.0.2.127", true },
		{ "192.0.2.0/25", "http://192.0.2.128", false },
		{ "192.0.2.0/25:80", "http://192.0.2.1", false },
		{ "192.0.2.0/25", "http://[::ffff:192.0.2.1]", true },
		{ "0.0.0.0/0", "http://a.test", false },
		{ "0.0.0.0/0", "http://[2001:db8::1]", false },
		{ "::/0", "http://192.0.2.1", false },
		{ "2001:db8::/32", "http://[2001:db8::1]", true },
		{ "2001:DB8:0::1", "http://[2001:db8::1]", true },
		{ "[2001:db8::1]:81", "http://[2001:db8::1]:81", true },
		{ "[2001:db8::1]", "http://[2001:db8::1]", false },
		{ ":,::,/,1/99,.,\xff", "http://192.0.2.1", false },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		g_autoptr(url_t) url = url_parse(cases[i].url, NULL);
		if (no_proxy_covers(cases[i].list, url) != cases[i].covered)
			g_test_fail_printf("%s with %s", cases[i].url,
					   cases[i].list);
	}
}

static void test_precedence(void)
{
	/* The source, the URL that is asked for its sake, and the proxy. */
	static const char *const cases[][3] = {
		{ "http://a.test", "http://a.test", "http://upper:80" },
		{ "http://a.test", "https://a.test", "http://lower:80" },
		{ "http://a.test", "git+https://a.test", "http://lower:80" },
		{ "ssh://a.test", "ssh://a.test", NULL },
		{ "http://a.test", "http://exempt.test", NULL },
		{ "http://a.test", "http://localhost:81", NULL },
		{ "http://a.test", "https://127.0.0.2", NULL },
		{ "http://a.test", "http://[0::1]", NULL },
		{ "http://a.test", "http://[::ffff:127.0.0.1]", NULL },
		{ "http://a.test", "http://own.test", "http://own:80" },
		{ "http://own.test", "http://own.test", "http://own:80" },
		{ "http://own.test", "https://store.test", "http://own:80" },
		{ "http://own.test", "http://exempt.test", "http://own:80" },
		{ "http://own.test", "http://localhost", "http://own:80" },
		{ "http://own.test", "http://near.test", NULL },
		{ "http://own.test", "http://10.1.2.3", NULL },
		{ "http://own.test", "http://direct.test", NULL },
		{ "http://direct.test", "http://direct.test", NULL },
		{ "http://direct.test", "http://a.test", NULL },
		{ "http://direct.test", "http://own.test", "http://own:80" },
	};
	g_autoptr(config_t) config =
		parse_config("[source http://own.test]\nproxy = own\n"
			     "no-proxy = x, near.test\nno-proxy = 10.0.0.0/8\n"
			     "[source http://direct.test]\nno-proxy = *\n",
			     NULL);
	const struct job job = { .config = config };

	g_setenv("HTTP_PROXY", "upper", true);
	g_setenv("http_proxy", "lower", true);
	g_setenv("HTTPS_PROXY", "", true);
	g_setenv("https_proxy", "lower", true);
	g_unsetenv("NO_PROXY");
	g_setenv("no_proxy", "exempt.test", true);
	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		g_autoptr(credential_t) credential =
			credentials_find(&job, cases[i][0], NULL, NULL);
		g_autoptr(url_t) url = url_parse(cases[i][1], NULL);
		g_autofree char *proxy = NULL;
		g_assert_true(proxy_for(config, credential, url, &proxy, NULL));
		g_assert_cmpstr(proxy, ==, cases[i][2]);
	}
}

int main(int argc, char **argv)
{
	g_test_init(&argc, &argv, NULL);
	g_test_add_func("/proxy/urls", test_urls);
	g_test_add_func("/proxy/malformed-urls", test_malformed_urls);
	g_test_add_func("/proxy/malformed-exemptions",
			test_malformed_exemptions);
	g_test_add_func("/proxy/exemptions", test_exemptions);
	g_test_add_func("/proxy/precedence", test_precedence);
	return g_test_run();
}
