#include "fetch/worker/git/process.h"

#include "base/config.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/metrics.h"
#include "base/timing.h"
#include "fetch/worker/common/progress.h"
#include "index/cache.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* The pipes that git inherits, as descriptors from 3 on. */
enum {
	TRACE,
	PACK,
	PARENT,
	PIPES
};
static const int numbers[PIPES] = { 3, 4, 5 };

/*
 * When our end of the PARENT pipe closes, the kernel kills the new process
 * group. PR_SET_PDEATHSIG would kill git alone, and leave ssh running.
 */
static void prepare_child(G_GNUC_UNUSED void *data)
{
	struct pollfd parent = { .fd = numbers[PARENT] };

	if (setsid() < 0 || fcntl(parent.fd, F_SETOWN, -getpid()) < 0 ||
	    fcntl(parent.fd, F_SETSIG, SIGKILL) < 0 ||
	    fcntl(parent.fd, F_SETFL, O_ASYNC) < 0 || poll(&parent, 1, 0) != 0)
		_exit(EXIT_FAILURE);
}

/* Returns git's pid, or 0. Sets ours to our ends of the pipes. */
static GPid spawn(const struct git_process *process, int output,
		  struct pollfd *ours, GError **error)
{
	autofd int input = fd_with_text(process->input ?: "");
	bool ready = input >= 0 && output >= 0;
	int theirs[PIPES];
	for (int i = 0; i < PIPES; i++) {
		int ends[2] = { -1, -1 };

		ready = ready && pipe2(ends, O_CLOEXEC) == 0;
		ours[i] = (struct pollfd){ ends[i == PARENT], POLLIN, 0 };
		theirs[i] = ends[i != PARENT];
	}

	GPid pid = 0;
	g_autoptr(GError) cause = NULL;
	if (!ready)
		error_set_errno(error, "cannot run git");
	else if (!g_spawn_async_with_pipes_and_fds(
			 "/", process->argv, (void *)process->environment,
			 G_SPAWN_SEARCH_PATH | G_SPAWN_DO_NOT_REAP_CHILD,
			 prepare_child, NULL, input, output, output, theirs,
			 numbers, PIPES, &pid, NULL, NULL, NULL, &cause))
		error_set(error, CHARTFS_ERROR_IO,
			  "git sources need git to be installed: %s",
			  cause->message);
	if (cause)
		error_set_step(error, STEP_CONFIG, "install git");
	for (int i = 0; i < PIPES; i++)
		fd_close(&theirs[i]);
	return pid;
}

/* Returns how much it read. Closes a pipe that has ended. */
static size_t read_pipe(struct pollfd *pipe, char *buffer, size_t size)
{
	ssize_t count = pipe->revents ? read(pipe->fd, buffer, size) : -1;

	if (count == 0)
		fd_close(&pipe->fd);
	return MAX(count, 0);
}

/* Gives whole lines to trace(). Sets *received if one is a packet received. */
static bool pass_lines(const struct git_process *process, GString *text,
		       bool *received, GError **error)
{
	char *line = text->str;

	for (char *end; (end = strchr(line, '\n')); line = end + 1) {
		*end = '\0';
		*received |= g_str_has_prefix(line, "packet:") &&
			     line[strcspn(line, "<>")] == '<';
		if (process->trace &&
		    !process->trace(process->data, line, error))
			return false;
	}
	g_string_erase(text, 0, line - text->str);
	return true;
}

static bool follow(const struct job *job, const struct git_process *process,
		   int output, struct pollfd *pipes, GError **error)
{
	g_autoptr(GString) line = g_string_new(NULL); /* the unfinished one */
	uint64_t pack_size = 0;
	int64_t last_arrival = g_get_monotonic_time();
	struct http_attempt *attempt = process->attempt;
	char buffer[65536];

	for (off_t printed = 0; pipes[TRACE].fd >= 0 || pipes[PACK].fd >= 0;) {
		if (poll(pipes, PARENT, WORKER_TICK_MS) < 0)
			continue;

		size_t size = read_pipe(&pipes[TRACE], buffer, sizeof(buffer));
		g_string_append_len(line, buffer, (ssize_t)size);
		size = read_pipe(&pipes[PACK], buffer, sizeof(buffer));
		pack_size += size;
		metrics_add(METRIC_DOWNLOADED_BYTES, size);

		/* While git indexes a pack, it only prints its progress. */
		off_t before = printed;
		printed = lseek(output, 0, SEEK_CUR);
		bool moved = size || (pack_size && printed > before);
		if (!pass_lines(process, line, &moved, error))
			return false;
		if (moved) {
			last_arrival = g_get_monotonic_time();
			job_note_bytes(job, size);
		}
		if (attempt) {
			attempt->silence =
				g_get_monotonic_time() - last_arrival;
			attempt->watch(attempt->watch_data, attempt->silence);
		}

		if (pack_size + printed > job->config->max_size)
			return fail(error, CHARTFS_ERROR_TOO_LARGE,
				    "the repository is larger than max-size");
		if (job_is_overdue(job))
			return fail(error, CHARTFS_ERROR_TIMEOUT,
				    "the deadline passed while waiting for "
				    "the server");
	}
	return true;
}

bool git_process_run(const struct job *job, struct git_process *process,
		     GError **error)
{
	/* A file never blocks git, as a pipe could. */
	autofd int output = cache_open_scratch(job->cache);
	struct pollfd pipes[PIPES];
	GPid pid = spawn(process, output, pipes, error);
	bool ended = pid && follow(job, process, output, pipes, error);
	int status = -1;

	if (pid) {
		kill(-pid, SIGKILL);
		TEMP_FAILURE_RETRY(waitpid(pid, &status, 0));
	}
	for (int i = 0; i < PIPES; i++)
		fd_close(&pipes[i].fd);
	job_note_transfer_end(job);

	off_t limit = sizeof(process->output) - 1;
	off_t start = MAX(lseek(output, 0, SEEK_END) - limit, 0);
	process->succeeded =
		pread(output, process->output, limit, start) >= 0 &&
		status == 0;
	return ended;
}
