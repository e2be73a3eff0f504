#include "fetch/worker/auth/docker_helper.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/json.h"
#include "base/log.h"
#include "base/timing.h"
#include "fetch/worker/common/progress.h"
#include "fetch/worker/common/ttl_table.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define MAX_ANSWER_SIZE (1 << 20)

#define NO_CREDENTIALS "{}"
#define IDENTITY_TOKEN_USER "<token>"

static void prepare_child(G_GNUC_UNUSED void *data)
{
	sigset_t none;

	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	setpgid(0, 0);
}

/* Discards the helper's standard error, which might hold a secret. */
static bool spawn(const char *program, const char *server, GPid *pid,
		  int *output, GError **error)
{
	/* A file, unlike a pipe, can neither block us nor raise SIGPIPE. */
	autofd int input = memfd_create("server", MFD_CLOEXEC);
	if (input < 0 || pwrite(input, server, strlen(server), 0) < 0)
		return fail_errno(error, "cannot write its input");

	const char *const argv[] = { program, "get", NULL };
	return g_spawn_async_with_pipes_and_fds(
		NULL, argv, NULL,
		G_SPAWN_SEARCH_PATH | G_SPAWN_DO_NOT_REAP_CHILD |
			G_SPAWN_STDERR_TO_DEV_NULL | G_SPAWN_CLOEXEC_PIPES,
		prepare_child, NULL, input, -1, -1, NULL, NULL, 0, pid, NULL,
		output, NULL, error);
}

static char *read_output(int fd, int64_t deadline, GError **error)
{
	g_autoptr(GString) text = g_string_new(NULL);

	while (text->len <= MAX_ANSWER_SIZE) {
		struct pollfd wanted = { .fd = fd, .events = POLLIN };
		int64_t left = deadline - g_get_monotonic_time();
		int ready = left > 0 ? poll(&wanted, 1, (int)(left / 1000)) : 0;
		if (ready == 0)
			return fail_null(error, CHARTFS_ERROR_TIMEOUT,
					 "it did not answer in time");

		char buffer[4096];
		ssize_t size =
			ready < 0 ? -1 : read(fd, buffer, sizeof(buffer));
		if (size == 0)
			return g_string_free(g_steal_pointer(&text), false);
		if (size > 0)
			g_string_append_len(text, buffer, size);
		else if (errno != EINTR)
			return fail_errno_null(error, "cannot read its answer");
	}
	return fail_null(error, CHARTFS_ERROR_TOO_LARGE,
			 "its answer is too long");
}

/* Returns a JSON object. */
static char *run(const char *name, const char *server, int64_t deadline,
		 GError **error)
{
	if (strchr(name, '/'))
		return fail_null(error, CHARTFS_ERROR_INVALID,
				 "a helper's name cannot hold \"/\"");

	g_autofree char *program =
		g_strconcat("docker-credential-", name, NULL);
	autofd int output = -1;
	GPid pid = 0;
	if (!spawn(program, server, &pid, &output, error))
		return NULL;

	/* Kill the whole group only on failure: it may hold a useful agent. */
	g_autofree char *answer = read_output(output, deadline, error);
	kill(answer ? pid : -pid, SIGKILL);
	TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
	if (!answer)
		return NULL;

	json_auto_t *object = json_loads(answer, 0, NULL);
	if (json_is_object(object))
		return g_steal_pointer(&answer);
	if (strstr(answer, "credentials not found"))
		return g_strdup(NO_CREDENTIALS);
	return fail_null(error, CHARTFS_ERROR_UNAVAILABLE,
			 "it gave no credentials; run it by hand to see why");
}

static char *refresh(struct ttl_table *table, const char *key, const char *name,
		     const char *server, int64_t deadline)
{
	g_autofree char *last_key = g_strconcat("last ", key, NULL);
	g_autoptr(GError) error = NULL;
	char *answer = run(name, server, deadline, &error);

	if (answer) {
		ttl_table_put(table, last_key, answer,
			      HELPER_FALLBACK_LIFETIME);
	} else {
		log_warning("docker-credential-%s failed for %s: %s", name,
			    server, error->message);
		answer = ttl_table_get(table, last_key);
	}
	ttl_table_put(table, key, answer ? answer : NO_CREDENTIALS,
		      error ? HELPER_FAILURE_LIFETIME : HELPER_ANSWER_LIFETIME);
	return answer;
}

/* The cloud registries' helpers give these names to tokens that expire. */
static bool is_short_lived(const char *username)
{
	static const char *const names[] = {
		IDENTITY_TOKEN_USER,
		"AWS",
		"oauth2accesstoken",
		"_dcgcloud_token",
		"_dcgcr_token",
		"_token",
		"00000000-0000-0000-0000-000000000000",
		NULL,
	};

	return g_strv_contains(names, username);
}

void docker_helper_ask(const struct job *job, const char *path,
		       const char *name, const char *server,
		       struct credential *found)
{
	struct ttl_table *table = job->ttl_table;
	g_autofree char *key = g_strdup_printf("helper %s %s %u %s", name,
					       server, geteuid(), path);

	/* Half of the time is kept for fetching without a credential. */
	int64_t now = g_get_monotonic_time();
	int64_t end = job_deadline(job);
	int64_t deadline = now + MIN(HELPER_TIMEOUT, (end - now) / 2);
	if (!ttl_table_claim(table, key, end))
		return;
	g_autofree char *answer = ttl_table_get(table, key);
	if (!answer)
		answer = refresh(table, key, name, server, deadline);
	ttl_table_release(table, key);

	json_auto_t *object = answer ? json_loads(answer, 0, NULL) : NULL;
	const char *username = json_member_text(object, "Username");
	const char *secret = json_member_text(object, "Secret");
	if (!username || !secret)
		return;

	if (g_str_equal(username, IDENTITY_TOKEN_USER)) {
		found->identity_token = g_strdup(secret);
	} else {
		found->login.username = g_strdup(username);
		found->login.password = g_strdup(secret);
	}
	if (is_short_lived(username))
		found->issuer = g_steal_pointer(&key);
}
