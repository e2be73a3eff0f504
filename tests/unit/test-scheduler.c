/* Which fetches share an origin's threads. */
#include "fetch/worker/common/scheduler.h"

static void test_origins(void)
{
	static const struct {
		const char *url;
		const char *origin;
	} cases[] = {
		{ "https://host/charts", "host" },
		{ "https://Host:443", "host" },
		{ "HTTPS://user:p%40ss@HOST:443/a@b", "host" },
		{ "https://host?token=secret", "host" },
		{ "oci://Host:443/charts", "host" },
		{ "git+https://host:443/repo@charts?ref=main", "host" },
		{ "git+ssh://git@Host:22/repo@charts", "host" },
		{ "git@Host:team/repo.git", "host" },
		{ "https://host:8443", "host:8443" },
		{ "http://[::1]:80/", "[::1]" },
		{ "no URL", NULL },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		struct work work = { 0 };

		job_set_origin(&(struct job){ .work = &work }, cases[i].url);
		g_assert_cmpstr(work.origin, ==, cases[i].origin);
		g_free(work.origin);
	}
}

int main(int argc, char **argv)
{
	g_test_init(&argc, &argv, NULL);
	g_test_add_func("/scheduler/origins", test_origins);
	return g_test_run();
}
