#include "fetch/worker/signature/verifier.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/timing.h"
#include "fetch/worker/common/progress.h"
#include "fetch/worker/common/sandbox.h"

#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define MAX_OUTPUT_SIZE (4 << 20)

/* Files in memory. Unlike pipes, they block neither side. */
enum {
	KEY,
	MESSAGE,
	SIGNATURE,
	REPORT,
	OUTPUT,
	ERRORS,
	FILES
};

/* What the first four are to the program; see verifier.h. */
static const int numbers[] = { 3, 4, 5, 6 };

static void prepare_child(G_GNUC_UNUSED void *data)
{
	const struct rlimit size = { MAX_OUTPUT_SIZE, MAX_OUTPUT_SIZE };

	setsid();
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	/* A signed message may be compressed, and expand without end. */
	setrlimit(RLIMIT_FSIZE, &size);
	sandbox_forbid_sockets();
}

/* Returns the program's pid, or 0. */
static GPid spawn(const struct verifier *verifier, const int *files,
		  GError **error)
{
	const char *name = verifier->argv[0];
	g_autoptr(GError) cause = NULL;
	GPid pid = 0;

	if (g_spawn_async_with_pipes_and_fds(
		    "/", verifier->argv, verifier->environment,
		    G_SPAWN_SEARCH_PATH | G_SPAWN_DO_NOT_REAP_CHILD |
			    G_SPAWN_STDIN_FROM_DEV_NULL,
		    prepare_child, NULL, -1, files[OUTPUT], files[ERRORS],
		    files, numbers, G_N_ELEMENTS(numbers), &pid, NULL, NULL,
		    NULL, &cause))
		return pid;

	g_autofree char *fix =
		g_strdup_printf("install %s on chartfs's PATH", name);
	if (g_error_matches(cause, G_SPAWN_ERROR, G_SPAWN_ERROR_NOENT))
		error_set(error, CHARTFS_ERROR_IO, "%s is not installed", name);
	else
		error_set(error, CHARTFS_ERROR_IO, "cannot run %s: %s", name,
			  cause->message);
	error_set_step(error, STEP_CONFIG, fix);
	return 0;
}

/* Leaves the program unreaped, so that its group's number is not reused. */
static bool exits_by(GPid pid, int64_t deadline)
{
	for (; g_get_monotonic_time() < deadline; g_usleep(VERIFIER_POLL)) {
		siginfo_t child = { 0 };

		if (waitid(P_PID, pid, &child, WEXITED | WNOHANG | WNOWAIT) ||
		    child.si_pid)
			return true;
	}
	return false;
}

static GBytes *read_back(int file)
{
	lseek(file, 0, SEEK_SET);
	return fd_read_all(file, MAX_OUTPUT_SIZE) ?: g_bytes_new_static("", 0);
}

static char *read_text(int file)
{
	g_autoptr(GBytes) bytes = read_back(file);

	return g_utf8_make_valid(g_bytes_get_data(bytes, NULL) ?: "", -1);
}

static char *read_last_line(int file)
{
	g_autofree char *text = read_text(file);
	const char *line_end = strrchr(g_strchomp(text), '\n');

	return g_strdup(line_end ? line_end + 1 : text);
}

static bool run(const struct job *job, struct verifier *verifier,
		const int *files, GError **error)
{
	const char *name = verifier->argv[0];
	GPid pid = spawn(verifier, files, error);
	if (!pid)
		return false;

	bool exited =
		exits_by(pid, MIN(g_get_monotonic_time() + VERIFIER_TIMEOUT,
				  job_deadline(job)));
	int status = -1;
	kill(-pid, SIGKILL);
	TEMP_FAILURE_RETRY(waitpid(pid, &status, 0));
	if (!exited || !WIFEXITED(status)) {
		error_set(error, CHARTFS_ERROR_IO, "%s %s", name,
			  exited ? "was killed" : "did not answer in time");
		error_set_step(error, STEP_CONFIG,
			       "check that it runs, and has enough memory");
		return false;
	}

	verifier->succeeded = status == 0;
	verifier->output = read_back(files[OUTPUT]);
	verifier->report = read_text(files[REPORT]);
	verifier->complaint = read_last_line(files[ERRORS]);
	return true;
}

bool verifier_run(const struct job *job, struct verifier *verifier,
		  GError **error)
{
	GBytes *contents[FILES] = { [KEY] = verifier->key,
				    [MESSAGE] = verifier->message,
				    [SIGNATURE] = verifier->signature };
	int files[FILES];
	bool ready = true;

	for (int i = 0; i < FILES; i++) {
		size_t size = 0;
		const void *data =
			contents[i] ? g_bytes_get_data(contents[i], &size) : "";

		files[i] = fd_with_data(data, size);
		ready = ready &&
			(files[i] >= 0 ||
			 fail_errno(error, "cannot run %s", verifier->argv[0]));
	}

	bool ran = ready && run(job, verifier, files, error);
	for (int i = 0; i < FILES; i++)
		fd_close(&files[i]);
	return ran;
}

void verifier_clear(struct verifier *verifier)
{
	g_clear_pointer(&verifier->output, g_bytes_unref);
	g_clear_pointer(&verifier->report, g_free);
	g_clear_pointer(&verifier->complaint, g_free);
}
