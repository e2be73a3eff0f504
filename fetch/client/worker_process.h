/* Starts and ends a worker process. Use each from one thread at a time. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <sys/types.h>

struct worker_process {
	pid_t pid;  /* 0 while none runs */
	int socket; /* non-blocking; -1 while none runs */
};

#define WORKER_PROCESS_NONE ((struct worker_process){ .socket = -1 })

/*
 * This process's environment, with the relative paths that the worker and
 * credential helpers read made absolute, as they run in "/". Free with
 * g_strfreev().
 */
char **worker_process_environment(void);

/* Only what configures the dynamic linker, GLib and the sanitizers. */
char **worker_process_bare_environment(void);

/* For chartfs-helm, which has no worker in it: the chartfs to run instead. */
void worker_process_use_program(const char *path);

/*
 * Runs this program again as the worker, in a session of its own, with only
 * standard error and its socket open. It dies with the calling thread.
 */
bool worker_process_start(struct worker_process *process, char **environment,
			  GError **error);

/* The same, with one argument that chooses another mode, unless it is NULL. */
bool worker_process_start_with(struct worker_process *process,
			       const char *option, char **environment,
			       GError **error);

/* Kills the worker and its children. Never blocks. */
void worker_process_kill(const struct worker_process *process);

/*
 * Gives the worker, if one runs, grace_ms to exit, then kills and reaps it.
 * Returns the wait status, or -1 if it is not known.
 */
int worker_process_end(struct worker_process *process, int grace_ms);

/* Like worker_process_end(), but leaves a worker that detaches running. */
void worker_process_release(struct worker_process *process, int grace_ms);

/* Any process's wait status in words, such as "exited with status 1". */
char *worker_process_describe_exit(int status);
