#include "fetch/client/worker_process.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/timing.h"
#include "fetch/protocol/calls.h"
#include "fetch/protocol/message.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* This path names the running binary even after an upgrade. */
#define OWN_PROGRAM "/proc/self/exe"

static char *other_program;

static const char *const path_variables[] = {
	"AWS_CA_BUNDLE",
	"AWS_CONFIG_FILE",
	"AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
	"AWS_SHARED_CREDENTIALS_FILE",
	"AWS_WEB_IDENTITY_TOKEN_FILE",
	"AZURE_CONFIG_DIR",
	"AZURE_FEDERATED_TOKEN_FILE",
	"CLOUDSDK_CONFIG",
	"DOCKER_CONFIG",
	"GOOGLE_APPLICATION_CREDENTIALS",
	"HELM_CONFIG_HOME",
	"HELM_REGISTRY_CONFIG",
	"HELM_REPOSITORY_CONFIG",
	"NETRC",
	"SSL_CERT_DIR",
	"SSL_CERT_FILE",
	"XDG_CONFIG_HOME",
};

/* Makes each path of a list such as "a:b" absolute. */
static char *absolute_list(const char *list)
{
	g_auto(GStrv) paths = g_strsplit(list, ":", -1);

	for (char **path = paths; *path; path++) {
		g_autofree char *given = *path;
		*path = *given ? path_absolute(given) : g_strdup("");
	}
	return g_strjoinv(":", paths);
}

char **worker_process_environment(void)
{
	char **environment = g_get_environ();

	for (size_t i = 0; i < G_N_ELEMENTS(path_variables); i++) {
		const char *name = path_variables[i];
		const char *value = g_environ_getenv(environment, name);
		if (!value || !value[0])
			continue;

		g_autofree char *path = g_str_equal(name, "SSL_CERT_DIR")
						? absolute_list(value)
						: path_absolute(value);
		environment = g_environ_setenv(environment, name, path, true);
	}
	return environment;
}

char **worker_process_bare_environment(void)
{
	g_auto(GStrv) ours = g_get_environ();
	g_autoptr(GStrvBuilder) kept = g_strv_builder_new();

	for (char **variable = ours; *variable; variable++) {
		g_autofree char *name =
			g_strndup(*variable, strcspn(*variable, "="));
		if (g_str_has_prefix(name, "LD_") ||
		    g_str_has_prefix(name, "G_") ||
		    g_str_has_suffix(name, "SAN_OPTIONS"))
			g_strv_builder_add(kept, *variable);
	}
	return g_strv_builder_end(kept);
}

void worker_process_use_program(const char *path)
{
	g_free(other_program);
	other_program = g_strdup(path);
}

/* Returns an error number, as posix_spawn() does. */
static int spawn(pid_t *pid, int socket, const char *option, char **environment)
{
	/* An inherited file could keep the mount busy, or lie on it. */
	posix_spawn_file_actions_t actions;
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, socket, WORKER_FD);
	posix_spawn_file_actions_addclosefrom_np(&actions, WORKER_FD + 1);
	posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null",
					 O_RDONLY, 0);
	posix_spawn_file_actions_adddup2(&actions, STDIN_FILENO, STDOUT_FILENO);
	posix_spawn_file_actions_addchdir_np(&actions, "/");

	/* Its own session separates the worker from the user's terminal. */
	sigset_t none, all;
	sigemptyset(&none);
	sigfillset(&all);
	posix_spawnattr_t attributes;
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setsigmask(&attributes, &none);
	posix_spawnattr_setsigdefault(&attributes, &all);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID |
						      POSIX_SPAWN_SETSIGMASK |
						      POSIX_SPAWN_SETSIGDEF);

	char *argv[] = { WORKER_NAME, (char *)option, NULL };
	int result = posix_spawn(pid, other_program ?: OWN_PROGRAM, &actions,
				 &attributes, argv, environment);
	posix_spawnattr_destroy(&attributes);
	posix_spawn_file_actions_destroy(&actions);
	return result;
}

bool worker_process_start(struct worker_process *process, char **environment,
			  GError **error)
{
	return worker_process_start_with(process, NULL, environment, error);
}

bool worker_process_start_with(struct worker_process *process,
			       const char *option, char **environment,
			       GError **error)
{
	int pair[2];
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
		return fail_errno(error, "cannot start the worker");

	autofd int ours = pair[0];
	autofd int theirs = pair[1];
	pid_t pid;
	errno = spawn(&pid, theirs, option, environment);
	if (errno != 0)
		return fail_errno(error, "cannot start the worker");

	fcntl(ours, F_SETFL, O_NONBLOCK);
	process->pid = pid;
	process->socket = g_steal_fd(&ours);
	return true;
}

/* The worker never closes its end, so a hang-up means that it is exiting. */
static bool await_hang_up(const struct worker_process *process, int timeout_ms)
{
	struct pollfd end = { .fd = process->socket };

	return TEMP_FAILURE_RETRY(poll(&end, 1, timeout_ms)) > 0;
}

void worker_process_kill(const struct worker_process *process)
{
	/* Until it is reaped, no other process group can have its number. */
	if (process->pid)
		kill(-process->pid, SIGKILL);
}

int worker_process_end(struct worker_process *process, int grace_ms)
{
	if (!process->pid)
		return -1;

	if (shutdown(process->socket, SHUT_WR) == 0)
		await_hang_up(process, grace_ms);
	worker_process_kill(process);

	int status = -1;
	int flags = await_hang_up(process, KILL_TIMEOUT_MS) ? 0 : WNOHANG;
	TEMP_FAILURE_RETRY(waitpid(process->pid, &status, flags));
	process->pid = 0;
	fd_close(&process->socket);
	return status;
}

/* Discards messages until the worker detaches or exits, or the time is up. */
static bool await_detachment(const struct worker_process *process,
			     int timeout_ms)
{
	int64_t end = g_get_monotonic_time() + MILLISECONDS(timeout_ms);
	struct pollfd worker = { .fd = process->socket, .events = POLLIN };

	for (int64_t left; (left = end - g_get_monotonic_time()) > 0;) {
		g_auto(message_t) message = MESSAGE_NEW(MESSAGE_REPLY);

		poll(&worker, 1, (int)(left / 1000) + 1);
		if (message_receive(process->socket, &message) ==
		    RECEIVE_CLOSED)
			return false;
		if (message.kind == MESSAGE_DETACHED)
			return true;
	}
	return false;
}

void worker_process_release(struct worker_process *process, int grace_ms)
{
	if (process->pid && shutdown(process->socket, SHUT_WR) == 0 &&
	    await_detachment(process, grace_ms)) {
		process->pid = 0;
		fd_close(&process->socket);
	}
	worker_process_end(process, 0);
}

char *worker_process_describe_exit(int status)
{
	if (status == -1)
		return g_strdup("went away");
	if (WIFSIGNALED(status))
		return g_strdup_printf("died of signal %d (%s)",
				       WTERMSIG(status),
				       g_strsignal(WTERMSIG(status)));
	return g_strdup_printf("exited with status %d", WEXITSTATUS(status));
}
