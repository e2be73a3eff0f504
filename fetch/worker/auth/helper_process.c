#include "fetch/worker/auth/helper_process.h"

#include "base/error.h"
#include "base/fd.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define MAX_OUTPUT_SIZE (1 << 20)

struct process {
	GPid pid;
	int output; /* non-blocking; -1 once the helper has closed it */
	int exits;  /* a signalfd for SIGCHLD */
	GByteArray *text;
};

static void process_clear(struct process *process)
{
	fd_close(&process->output);
	fd_close(&process->exits);
	g_clear_pointer(&process->text, g_byte_array_unref);
}

typedef struct process process_t;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(process_t, process_clear)

static void prepare_child(G_GNUC_UNUSED void *data)
{
	sigset_t none;

	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	signal(SIGPIPE, SIG_DFL);
	signal(SIGXFSZ, SIG_DFL);
	setpgid(0, 0);

	/* Helpers store tokens, and a mount's umask may be a caller's. */
	umask(S_IRWXG | S_IRWXO);
}

static int watch_exits(void)
{
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGCHLD);
	signal(SIGCHLD, SIG_DFL);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	return signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
}

/* Discards the helper's standard error, which might hold a secret. */
static bool spawn(struct process *process, const char *program,
		  const char *server, GError **error)
{
	/* A file, unlike a pipe, can neither block us nor raise SIGPIPE. */
	autofd int input = fd_with_text(server);
	if (input < 0 || (process->exits = watch_exits()) < 0)
		return fail_errno(error, "cannot be started");

	const char *const argv[] = { program, "get", NULL };
	g_autoptr(GError) cause = NULL;
	if (!g_spawn_async_with_pipes_and_fds(
		    NULL, argv, NULL,
		    G_SPAWN_DO_NOT_REAP_CHILD | G_SPAWN_STDERR_TO_DEV_NULL |
			    G_SPAWN_CLOEXEC_PIPES,
		    prepare_child, NULL, input, -1, -1, NULL, NULL, 0,
		    &process->pid, NULL, &process->output, NULL, &cause))
		return fail(error, CHARTFS_ERROR_DENIED,
			    "cannot be started: %s", cause->message);

	fcntl(process->output, F_SETFL, O_NONBLOCK);
	return true;
}

/* Reads what the helper has printed so far. */
static bool read_output(struct process *process, GError **error)
{
	while (process->output >= 0) {
		uint8_t buffer[4096];
		ssize_t size = read(process->output, buffer, sizeof(buffer));
		if (size < 0)
			return errno == EAGAIN ||
			       fail_errno(error, "cannot be read from");
		if (size == 0)
			fd_close(&process->output);

		g_byte_array_append(process->text, buffer, (unsigned)size);
		if (process->text->len > MAX_OUTPUT_SIZE)
			return fail(error, CHARTFS_ERROR_DENIED,
				    "printed more than %d MiB",
				    MAX_OUTPUT_SIZE >> 20);
	}
	return true;
}

/* Leaves the helper unreaped, so that its group's number is not reused. */
static bool has_exited(const struct process *process)
{
	struct signalfd_siginfo signal;
	siginfo_t child = { 0 };

	return read(process->exits, &signal, sizeof(signal)) > 0 &&
	       waitid(P_PID, process->pid, &child,
		      WEXITED | WNOHANG | WNOWAIT) == 0 &&
	       child.si_pid != 0;
}

/* The end of the output is no sign: an agent that it starts may inherit it. */
static bool await_exit(struct process *process, int64_t deadline, int caller,
		       GError **error)
{
	for (int64_t left; (left = deadline - g_get_monotonic_time()) > 0;) {
		struct pollfd fds[] = {
			{ .fd = caller },
			{ .fd = process->output, .events = POLLIN },
			{ .fd = process->exits, .events = POLLIN },
		};

		poll(fds, G_N_ELEMENTS(fds), (int)(left / 1000) + 1);
		if (fds[0].revents)
			return fail(error, CHARTFS_ERROR_UNAVAILABLE,
				    "was ended, since chartfs is stopping");

		bool exited = has_exited(process);
		if (!read_output(process, error))
			return false;
		if (exited)
			return true;
	}
	return fail(error, CHARTFS_ERROR_TIMEOUT, "did not answer in time");
}

GBytes *helper_process_run(const char *program, const char *server,
			   int64_t deadline, int caller, int *status,
			   GError **error)
{
	g_auto(process_t) process = { .output = -1,
				      .exits = -1,
				      .text = g_byte_array_new() };
	if (!spawn(&process, program, server, error))
		return NULL;

	/* After an ordinary exit, the group may hold a useful agent. */
	if (!await_exit(&process, deadline, caller, error)) {
		kill(-process.pid, SIGKILL);
		kill(process.pid, SIGKILL);
		TEMP_FAILURE_RETRY(waitpid(process.pid, NULL, 0));
		return NULL;
	}
	TEMP_FAILURE_RETRY(waitpid(process.pid, status, 0));
	return g_byte_array_free_to_bytes(g_steal_pointer(&process.text));
}
