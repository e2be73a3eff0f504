/*
 * Each request is a MESSAGE_CALL that carries a socket for its answer. The
 * runner forks for it, so that one helper never waits for another.
 */
#include "fetch/worker/auth/helper_runner.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/timing.h"
#include "fetch/protocol/message.h"
#include "fetch/worker/auth/helper_process.h"
#include "fetch/worker/common/sandbox.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define RUNNER_NAME "chartfs-helpers"

/* The fields of a struct docker_helper. */
#define REQUEST_TYPE "(ayayay)"
#define REQUEST_FORMAT "(^ay^ay^ay)"

/* The helper's wait status and its output. */
#define REPLY_TYPE "(iay)"
#define REPLY_FORMAT "(i@ay)"

/* Set before the worker starts any thread, and never changed. */
static struct {
	pid_t pid;
	int socket;
	char **configs;
} runner = { .socket = -1 };

static bool knows(const char *config)
{
	return runner.configs &&
	       g_strv_contains((const char *const *)runner.configs, config);
}

/* --- In the runner --- */

/* These name files that can make a helper run any command. */
static const char *const sensitive_variables[] = {
	"AWS_CONFIG_FILE",
	"AWS_SHARED_CREDENTIALS_FILE",
	"AZURE_CONFIG_DIR",
	"CLOUDSDK_CONFIG",
	"GOOGLE_APPLICATION_CREDENTIALS",
	"HOME",
	"PATH",
};

/* Parents count too, since a link in directory may lead out of it again. */
static bool leads_through(const char *directory, const char *path)
{
	g_autofree char *real = realpath(path, NULL);
	g_autofree char *parent = g_path_get_dirname(path);

	return (real && path_contains(directory, real)) ||
	       (!g_str_equal(parent, path) && leads_through(directory, parent));
}

/* Whether the worker, by writing to the cache, could choose what is run. */
static bool depends_on_cache(const char *program, const char *config,
			     const char *cache)
{
	g_autofree char *real = realpath(cache, NULL);
	if (!real || leads_through(real, program) ||
	    leads_through(real, config))
		return true;

	for (size_t i = 0; i < G_N_ELEMENTS(sensitive_variables); i++) {
		g_auto(GStrv) paths = g_strsplit(
			g_getenv(sensitive_variables[i]) ?: "", ":", -1);

		for (char **path = paths; *path; path++)
			if (leads_through(real, *path))
				return true;
	}
	return false;
}

/* The path of the helper's program, if the worker may have it run. */
static char *find_program(const struct docker_helper *helper, GError **error)
{
	if (!knows(helper->config) || !docker_config_names(helper))
		return fail_null(error, CHARTFS_ERROR_DENIED,
				 "is not the one that the config names");
	if (strchr(helper->name, '/'))
		return fail_null(error, CHARTFS_ERROR_DENIED,
				 "has a \"/\" in its name");

	g_autofree char *name =
		g_strconcat("docker-credential-", helper->name, NULL);
	char *program = g_find_program_in_path(name);
	if (!program) {
		error_set(error, CHARTFS_ERROR_DENIED, "is not on PATH");
		error_set_step(error, STEP_LOGIN,
			       "install the helper on the PATH that chartfs "
			       "is started with");
	}
	return program;
}

static GBytes *run(const struct docker_helper *helper, const char *cache,
		   int *status, GError **error)
{
	int64_t deadline = g_get_monotonic_time() + HELPER_TIMEOUT;
	g_autofree char *program = find_program(helper, error);
	if (!program)
		return NULL;

	if (depends_on_cache(program, helper->config, cache) &&
	    !(sandbox_drop_privileges(error) &&
	      sandbox_confine(cache, error))) {
		g_prefix_error(error, "cannot be started: ");
		return NULL;
	}
	return helper_process_run(program, helper->server, deadline,
				  runner.socket, status, error);
}

static void answer(const struct message *request, const char *cache)
{
	g_autoptr(docker_helper_t) helper = g_new0(struct docker_helper, 1);
	g_variant_get(request->body, REQUEST_FORMAT, &helper->config,
		      &helper->name, &helper->server);

	int status = 0;
	g_autoptr(GError) error = NULL;
	g_autoptr(GBytes) output = run(helper, cache, &status, &error);
	if (!output) {
		message_send_error(request->fds[0], 0, error);
		return;
	}

	g_auto(message_t) reply = MESSAGE_NEW(MESSAGE_REPLY);
	reply.body = g_variant_ref_sink(g_variant_new(
		REPLY_FORMAT, status,
		g_variant_new_from_bytes(G_VARIANT_TYPE_BYTESTRING, output,
					 true)));
	message_send(request->fds[0], &reply);
}

static bool has_type(const struct message *message, const char *type)
{
	return message->body &&
	       g_variant_is_of_type(message->body, G_VARIANT_TYPE(type));
}

/* To another kind of socket, such as netlink, our privileges might matter. */
static bool is_local_socket(int fd)
{
	int domain = 0;
	socklen_t size = sizeof(domain);

	return getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &domain, &size) == 0 &&
	       domain == AF_UNIX;
}

/* Whoever runs a command waits until the worker's descriptors are closed. */
static void leave_worker(void)
{
	int null = open("/dev/null", O_WRONLY | O_CLOEXEC);

	dup2(null, STDERR_FILENO);
	close(null);
	close(WORKER_FD);
	prctl(PR_SET_NAME, RUNNER_NAME);

	/* The worker's group gets killed, and a hung helper must be ended. */
	setpgid(0, 0);
}

G_GNUC_NORETURN static void serve(const char *cache)
{
	leave_worker();
	signal(SIGCHLD, SIG_IGN);
	for (;;) {
		g_auto(message_t) request = MESSAGE_NEW(MESSAGE_CALL);
		enum message_status status =
			message_receive(runner.socket, &request);
		if (status == RECEIVE_CLOSED)
			break;

		if (status == RECEIVE_OK && has_type(&request, REQUEST_TYPE) &&
		    is_local_socket(request.fds[0]) && fork() == 0) {
			answer(&request, cache);
			_exit(EXIT_SUCCESS);
		}
	}

	/* With SIGCHLD ignored, this returns once no child is left. */
	TEMP_FAILURE_RETRY(wait(NULL));
	_exit(EXIT_SUCCESS);
}

/* --- In the worker --- */

bool helper_runner_start(char **configs, const char *cache, GError **error)
{
	bool needed = false;
	for (char **config = configs; *config && !needed; config++)
		needed = docker_config_names_any(*config);
	if (!needed)
		return true;

	int pair[2];
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
		return fail_errno(error, "cannot start the helper runner");

	autofd int ours = pair[0];
	autofd int theirs = pair[1];
	runner.configs = g_strdupv(configs);
	runner.pid = fork();
	if (runner.pid < 0)
		return fail_errno(error, "cannot start the helper runner");
	if (runner.pid == 0) {
		fd_close(&ours);
		runner.socket = theirs;
		serve(cache);
	}
	runner.socket = g_steal_fd(&ours);
	return true;
}

void helper_runner_stop(void)
{
	if (runner.socket >= 0 && shutdown(runner.socket, SHUT_RDWR) == 0)
		TEMP_FAILURE_RETRY(waitpid(runner.pid, NULL, 0));
}

bool helper_runner_serves(const char *config)
{
	struct pollfd hang_up = { .fd = runner.socket };

	return runner.socket >= 0 && knows(config) && poll(&hang_up, 1, 0) <= 0;
}

/* Returns the socket on which the answer will come, or -1 with errno set. */
static int send_request(const struct docker_helper *helper)
{
	int pair[2];
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
		return -1;

	autofd int ours = pair[0];
	g_auto(message_t) request = MESSAGE_NEW(MESSAGE_CALL);
	request.fds[0] = pair[1];
	request.body = g_variant_ref_sink(g_variant_new(
		REQUEST_FORMAT, helper->config, helper->name, helper->server));
	return message_send(runner.socket, &request) ? g_steal_fd(&ours) : -1;
}

GBytes *helper_runner_run(const struct docker_helper *helper, int *status,
			  GError **error)
{
	autofd int socket = send_request(helper);
	if (socket < 0)
		return fail_errno_null(error, "cannot be started");

	struct pollfd ready = { .fd = socket, .events = POLLIN };
	int timeout_ms = (int)(HELPER_TIMEOUT / 1000) + KILL_TIMEOUT_MS;
	if (TEMP_FAILURE_RETRY(poll(&ready, 1, timeout_ms)) <= 0)
		return fail_null(error, CHARTFS_ERROR_TIMEOUT,
				 "did not answer in time");

	g_auto(message_t) reply = MESSAGE_NEW(MESSAGE_REPLY);
	if (message_receive(socket, &reply) != RECEIVE_OK)
		return fail_null(error, CHARTFS_ERROR_UNAVAILABLE,
				 "was lost with the process that ran it");
	if (reply.kind != MESSAGE_REPLY || !has_type(&reply, REPLY_TYPE)) {
		g_propagate_error(error, message_error(&reply));
		return NULL;
	}

	g_autoptr(GVariant) output = NULL;
	g_variant_get(reply.body, REPLY_FORMAT, status, &output);
	return g_variant_get_data_as_bytes(output);
}
