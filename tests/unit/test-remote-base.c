#include "fetch/protocol/remote_base.h"

static void test_parse(void)
{
	/* The entry, its remote and its ref. A file's URL has no ref. */
	static const char *const cases[][3] = {
		{ "https://h/o/r", "https://h/o/r", "HEAD" },
		{ "https://h/o/r/a/b?ref=v1", "https://h/o/r", "v1" },
		{ "https://h/g/s/r.git/a?version=v1", "https://h/g/s/r.git",
		  "v1" },
		{ "HTTP://h:81/g/s/r//a.git?version=1&ref=a%2Fb",
		  "http://h:81/g/s/r", "a/b" },
		{ "https://h/o/p/_git/r/a?ref=", "https://h/o/p/_git/r",
		  "HEAD" },
		{ "git::https://u:p@h/o/r//a", "https://u:p@h/o/r", "HEAD" },
		{ "ssh://git@h:2222/o/r/a", "ssh://git@h:2222/o/r", "HEAD" },
		{ "git@h:o/r/a", "git@h:o/r", "HEAD" },
		{ "GitHub.com/o/r/a", "https://github.com/o/r", "HEAD" },
		{ "ssh://git@github.com/o/r", "git@github.com:o/r", "HEAD" },
		{ "file:///a/b/c/d", "file:///a/b/c/d", "HEAD" },
		{ "file:///a/b//c", "file:///a/b", "HEAD" },
		{ "https://h/o/r/releases/install.yaml",
		  "https://h/o/r/releases/install.yaml" },
		{ "https://h/r", "https://h/r" },
		{ "https://h", "https://h" },
		{ "ftp://h/o/r" },
		{ "h:o/r" },
		{ "https://h/o/\xff" },
		{ "" },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		g_autoptr(remote_base_t) base = remote_base_parse(cases[i][0]);

		g_assert_cmpstr(base ? base->remote : NULL, ==, cases[i][1]);
		g_assert_cmpstr(base ? base->ref : NULL, ==, cases[i][2]);
	}
}

int main(int argc, char **argv)
{
	g_test_init(&argc, &argv, NULL);
	g_test_add_func("/remote-base/parse", test_parse);
	return g_test_run();
}
