/* The helper runner runs what its config files name, and nothing else. */
#include "base/config.h"
#include "base/error.h"
#include "base/timing.h"
#include "fetch/worker/auth/docker_helper.h"
#include "fetch/worker/auth/helper_login.h"
#include "fetch/worker/auth/helper_runner.h"
#include "tests/unit/scratch.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static char *in_scratch(const char *name)
{
	return g_build_filename(scratch, name, NULL);
}

static void write_file(const char *name, const char *text)
{
	g_autofree char *path = in_scratch(name);

	g_assert_true(g_file_set_contents_full(
		path, text, -1, G_FILE_SET_CONTENTS_NONE, 0700, NULL));
}

static void start_runner(void)
{
	static const char script[] =
		"#!/bin/sh\nread -r server\n"
		"[ $server = hangs ] && while :; do /bin/sleep 60; done\n"
		"echo '{\"Username\": \"AWS\", \"Secret\": \"'$server$MARK'\",'\n"
		"while read -r key value; do\n"
		"[ $key = NoNewPrivs: ] && echo '\"Confined\":' $value }\n"
		"done </proc/self/status; exit 0";
	g_autofree char *cache = in_scratch("cache");
	g_autofree char *planted = in_scratch("docker-credential-planted");
	char *configs[] = { in_scratch("named"), in_scratch("store"),
			    in_scratch("cache/named"), in_scratch("cache/link"),
			    NULL };

	g_assert_no_errno(mkdir(cache, 0700));
	write_file("docker-credential-a", script);
	write_file("docker-credential-b", script);
	write_file("cache/program", script);
	g_assert_no_errno(symlink("cache/program", planted));
	write_file("named", "{\"credHelpers\": {\"one\": \"a\", \"two\": \"b\","
			    "\"three\": \"planted\", \"four\": \"../a\"}}");
	write_file("store", "{\"credsStore\": \"a\"}");
	write_file("unknown", "{\"credsStore\": \"a\"}");
	write_file("cache/named", "{\"credsStore\": \"a\"}");
	g_assert_no_errno(symlink("../store", configs[3]));

	g_setenv("PATH", scratch, true);
	g_setenv("MARK", "-at-start", true);
	g_assert_true(helper_runner_start(configs, cache, NULL));
	g_setenv("MARK", "-later", true);
	for (char **config = configs; *config; config++)
		g_free(*config);
}

static void check_requests(void)
{
	/* The config, the helper, the registry, and a part of the outcome. */
	static const char *const cases[][4] = {
		{ "named", "a", "one", "\"one-at-start\"" },
		{ "store", "a", "any:5000", "\"any:5000-at-start\"" },
		{ "named", "b", "one", "not the one that the config names" },
		{ "named", "a", "other", "not the one that the config names" },
		{ "unknown", "a", "one", "not the one that the config names" },
		{ "store", "a", "a b", "not the one that the config names" },
		{ "store", "a", "-a", "not the one that the config names" },
		{ "named", "../a", "four", "in its name" },
		{ "named", "planted", "three", "\"Confined\": 1" },
		{ "cache/named", "a", "one", "\"Confined\": 1" },
		{ "cache/link", "a", "one", "\"Confined\": 1" },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		g_autofree char *config = in_scratch(cases[i][0]);
		g_autoptr(docker_helper_t) helper =
			docker_helper_new(config, cases[i][1], cases[i][2]);
		g_autoptr(GError) error = NULL;
		int status;
		g_autoptr(GBytes) output =
			helper_runner_run(helper, &status, &error);
		g_autofree char *outcome =
			output ? g_strndup(g_bytes_get_data(output, NULL),
					   g_bytes_get_size(output))
			       : g_strdup(error->message);

		if (!strstr(outcome, cases[i][3]))
			g_error("case %zu: %s", i, outcome);
	}
}

/* The checks that follow this one run while the helper still hangs. */
static void check_hang(void)
{
	g_autofree char *config = in_scratch("store");
	g_autoptr(docker_helper_t) helper =
		docker_helper_new(config, "a", "hangs");
	g_autoptr(GError) error = NULL;
	int64_t deadline = g_get_monotonic_time() + MILLISECONDS(200);

	g_assert_null(docker_helper_ask(helper, 0, deadline, &error));
	g_assert_error(error, CHARTFS_ERROR, CHARTFS_ERROR_TIMEOUT);
	g_assert_cmpstr(error->message, ==,
			"docker-credential-a, asked for hangs, did not answer "
			"in time");
}

/* The text is what older releases hash for a cloud's short-lived token. */
static void check_old_scope(void)
{
	g_autofree char *settings = g_strdup_printf(
		"[credentials]\ndocker-config = %s/named\n", scratch);
	g_autoptr(GBytes) bytes = g_bytes_new(settings, strlen(settings));
	g_autoptr(config_t) config = config_parse(NULL, bytes, NULL);
	const struct job job = { .config = config,
				 .salt = "salt",
				 .deadline = g_get_monotonic_time() +
					     G_TIME_SPAN_HOUR };
	g_autoptr(credential_t) credential =
		credentials_find(&job, "oci://one/chart", NULL, NULL);
	g_autofree char *old_scope = NULL;
	g_assert_cmpstr(credential->scope, ==, "");
	g_assert_true(helper_login_try(&job, credential, &old_scope));

	g_autofree char *issuer =
		g_strdup_printf("helper a one %u %s/named", geteuid(), scratch);
	g_autofree char *text = g_strdup_printf("4:salt,3:one,3:AWS,,,%zu:%s,",
						strlen(issuer), issuer);
	g_autofree char *expected =
		g_compute_checksum_for_string(G_CHECKSUM_SHA256, text, -1);
	g_assert_cmpstr(old_scope, ==, expected);
}

/* A process can start only one runner. */
static void test_runner(void)
{
	start_runner();
	check_hang();
	check_requests();
	check_old_scope();
	helper_runner_stop();
}

int main(int argc, char **argv)
{
	g_test_init(&argc, &argv, NULL);
	add_scratch_test("/helper-runner/requests", test_runner);
	return g_test_run();
}
